//! Fills in `${NAME}` and `${NAME:default}`.

use super::KafkaConfig;
use super::value::variable_form;

impl KafkaConfig {
    /// Replaces each placeholder in `text`. What is put in is not searched again.
    /// `text` may be a secret, so no error quotes it.
    pub(crate) fn expand(&self, text: &str) -> Result<String, String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            let (inside, after) = after.split_once('}').ok_or("a placeholder has no `}`")?;
            if inside.contains("${") {
                return Err("one placeholder is inside another, which is not supported".to_owned());
            }
            let (name, default) =
                inside.split_once(':').map_or((inside, None), |(name, default)| (name, Some(default)));
            let value = self.value(name.trim()).or(default.map(str::to_owned)).ok_or_else(|| {
                let variable = variable_form(name);
                format!("`${{{name}}}` has no value; set {variable}, or `values.{name}` in the configuration")
            })?;
            expanded.extend([before, &value]);
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// What the placeholder `${name}` stands for: the environment variable `name`, as written or in capitals with
    /// underscores, or else the setting `values.<name>`.
    ///
    /// Use it to send to a topic that a listener names with a placeholder.
    pub fn value(&self, name: &str) -> Option<String> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        variable(name).or_else(|| variable(&variable_form(name))).or_else(|| self.values.get(name).cloned())
    }
}
