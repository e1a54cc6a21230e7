//! The definition of one setting, and the validation of a value against it.

use super::split_list;

/// A setting's type. The numbers are those of DescribeConfigs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    /// Text that is never reported.
    Password = 9,
}

/// Which values of the right type Kafka accepts.
#[derive(Debug, Clone, Copy)]
enum Validator {
    Any,
    Between(i64, i64),
    Ratio,
    /// For a list, each item must be one of these.
    OneOf(&'static [&'static str]),
    OneOfAnyCase(&'static [&'static str]),
    /// `*`, or items of the form `partition:broker`.
    Replicas,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Support {
    Honoured,
    /// The setting is accepted and has no effect. It tunes something that broker-sim lacks, and that no
    /// client can observe.
    Ignored,
    /// Only the default is accepted, for this reason.
    DefaultOnly(&'static str),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    /// Whether a broker setting can change at run time. Topic and group settings always can.
    pub is_dynamic: bool,
    /// Whether it can be changed only for one broker at a time, and not for the whole cluster.
    pub(super) is_per_broker: bool,
    /// Whether DescribeConfigs lists it only when it is set, as Kafka does for internal settings.
    pub is_hidden: bool,
    /// The broker setting that applies while this one is not set, and the factor that converts its unit to
    /// this one's.
    pub(super) fallback: Option<(&'static str, i64)>,
    pub(super) support: Support,
    validator: Validator,
}

impl Definition {
    pub(super) const fn new(name: &'static str, kind: Kind, default: Option<&'static str>) -> Self {
        Definition {
            name,
            kind,
            default,
            is_dynamic: false,
            is_per_broker: false,
            is_hidden: false,
            fallback: None,
            support: Support::Honoured,
            validator: Validator::Any,
        }
    }

    pub(super) const fn min(self, least: i64) -> Self {
        self.between(least, i64::MAX)
    }

    pub(super) const fn between(self, least: i64, most: i64) -> Self {
        Definition { validator: Validator::Between(least, most), ..self }
    }

    pub(super) const fn ratio(self) -> Self {
        Definition { validator: Validator::Ratio, ..self }
    }

    pub(super) const fn one_of(self, choices: &'static [&'static str]) -> Self {
        Definition { validator: Validator::OneOf(choices), ..self }
    }

    pub(super) const fn one_of_any_case(self, choices: &'static [&'static str]) -> Self {
        Definition { validator: Validator::OneOfAnyCase(choices), ..self }
    }

    pub(super) const fn replicas(self) -> Self {
        Definition { validator: Validator::Replicas, ..self }
    }

    pub(super) const fn dynamic(self) -> Self {
        Definition { is_dynamic: true, ..self }
    }

    pub(super) const fn per_broker(self) -> Self {
        Definition { is_per_broker: true, ..self }
    }

    pub(super) const fn hidden(self) -> Self {
        Definition { is_hidden: true, ..self }
    }

    pub(super) const fn or(self, broker_setting: &'static str) -> Self {
        self.or_scaled(broker_setting, 1)
    }

    pub(super) const fn or_scaled(self, broker_setting: &'static str, factor: i64) -> Self {
        Definition { fallback: Some((broker_setting, factor)), ..self }
    }

    pub(super) const fn ignored(self) -> Self {
        Definition { support: Support::Ignored, ..self }
    }

    pub(super) const fn default_only(self, reason: &'static str) -> Self {
        Definition { support: Support::DefaultOnly(reason), ..self }
    }

    /// Validates `value`. The error is a phrase that follows the setting's name, such as "must be at least
    /// 1".
    pub(super) fn check(&self, value: &str) -> Result<(), String> {
        /// The longest string that the protocol can carry.
        const MAX_VALUE_BYTES: usize = i16::MAX as usize;
        if value.len() > MAX_VALUE_BYTES {
            return Err(format!("cannot be longer than {MAX_VALUE_BYTES} bytes"));
        }
        let value = value.trim();
        if let Some(expected) = self.unmet_expectation(value) {
            return Err(format!("must be {expected}, not {value:?}"));
        }
        match (self.support, self.default) {
            (Support::DefaultOnly(reason), default) if self.normalise(value) != default.unwrap_or("") => {
                Err(format!("cannot be {value:?} in broker-sim, {reason}"))
            }
            _ => Ok(()),
        }
    }

    /// A checked value, spelt as Kafka reports it.
    pub fn normalise(&self, value: &str) -> String {
        let value = value.trim();
        let parsed = match self.kind {
            Kind::Boolean => Some(value.to_ascii_lowercase()),
            Kind::Short | Kind::Int | Kind::Long => {
                value.parse::<i64>().ok().map(|number| number.to_string())
            }
            Kind::Double => value.parse::<f64>().ok().map(|number| format!("{number:?}").replace('e', "E")),
            Kind::List => Some(split_list(value).join(",")),
            Kind::String | Kind::Password => None,
        };
        parsed.unwrap_or_else(|| value.to_owned())
    }

    fn unmet_expectation(&self, value: &str) -> Option<String> {
        let unless = |holds: bool, expected: &str| (!holds).then(|| expected.to_owned());
        let items = if self.kind == Kind::List { split_list(value) } else { vec![value] };
        let listed = |choices: &[&str], same: fn(&str, &str) -> bool| {
            let is_choice = |item: &&str| choices.iter().any(|choice| same(choice, item));
            let how_many = if self.kind == Kind::List { "any" } else { "one" };
            unless(items.iter().all(is_choice), &format!("{how_many} of {}", choices.join(", ")))
        };
        match (self.kind, self.validator) {
            (Kind::Boolean, _) => {
                unless(["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(value)), "true or false")
            }
            (Kind::Short, _) => self.unmet_range(value, i16::MIN.into(), i16::MAX.into()),
            (Kind::Int, _) => self.unmet_range(value, i32::MIN.into(), i32::MAX.into()),
            (Kind::Long, _) => self.unmet_range(value, i64::MIN, i64::MAX),
            (Kind::Double, Validator::Ratio) => {
                unless(value.parse().is_ok_and(|ratio| (0.0..=1.0).contains(&ratio)), "a number from 0 to 1")
            }
            (Kind::Double, _) => unless(value.parse::<f64>().is_ok(), "a number"),
            (_, Validator::OneOf(choices)) => listed(choices, |a, b| a == b),
            (_, Validator::OneOfAnyCase(choices)) => listed(choices, str::eq_ignore_ascii_case),
            (_, Validator::Replicas) => {
                let is_number = |text: &str| text.parse::<u32>().is_ok();
                let is_pair =
                    |item: &&str| item.split_once(':').is_some_and(|(a, b)| is_number(a) && is_number(b));
                unless(value == "*" || items.iter().all(is_pair), "* or a list of partition:broker")
            }
            _ => None,
        }
    }

    fn unmet_range(&self, value: &str, least: i64, most: i64) -> Option<String> {
        let (least, most) = match self.validator {
            Validator::Between(low, high) => (low, high.min(most)),
            _ => (least, most),
        };
        let expected = match value.parse::<i64>() {
            Ok(number) if (least..=most).contains(&number) => return None,
            Ok(number) if number < least => format!("at least {least}"),
            Ok(_) => format!("at most {most}"),
            Err(_) => "a whole number".to_owned(),
        };
        Some(expected)
    }
}
