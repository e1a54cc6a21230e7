//! Writes the code for `#[kafka_listen::test]`: a plain test that hands the function to `TestKafkaBuilder::run`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Error, Expr, FnArg, Ident, ItemFn, Result, Token, token};

use crate::values::{self, Known, bare, count, duration, nonzero_duration};
use crate::written::Written;

const TOPICS: &str = r#"["orders", ("payments", 6)]"#;
const SETTINGS: &str = r#"[("min.insync.replicas", 2)]"#;

/// Each reader gives the calls of the builder, or the argument of the method that has the option's name.
const OPTIONS: &[Known] = &[
    ("brokers", "3", count),
    ("topics", TOPICS, topics),
    ("partitions", "3", count),
    ("broker_config", SETTINGS, broker_config),
    ("max_retry_delay", r#""1ms""#, duration),
    ("timeout", r#""10s""#, nonzero_duration),
    ("worker_threads", "2", count),
];

/// The options inside `faults(..)`.
const FAULT_OPTIONS: &[Known] = &[("runs", "20", count), ("seed", "7", values::seed)];

pub(crate) fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(options, item).unwrap_or_else(Error::into_compile_error)
}

fn expand(tokens: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function = syn::parse2::<ItemFn>(item)
        .map_err(|_| Error::new(Span::call_site(), "put `#[kafka_listen::test]` on an `async fn`"))?;
    let mut options = Written::default();
    syn::meta::parser(|meta| read_option(&mut options, &meta)).parse2(tokens)?;
    let argument = check(&function)?;

    let attributes = std::mem::take(&mut function.attrs);
    let (visibility, name, output) = (&function.vis, &function.sig.ident, &function.sig.output);
    let calls = options.0.iter().map(|(method, argument)| match method.to_string().as_str() {
        "topics" | "broker_config" | "faults" => argument.clone(),
        _ => quote!(.#method(#argument)),
    });
    // A wrong type is then reported where it was written.
    let kafka = Ident::new("kafka", argument);
    let test = quote!(async |#kafka| #name(#kafka).await);
    let builder = quote!(::kafka_listen::testing::TestKafka::builder() #(#calls)*);
    let (output, run) = if options.span_of("faults").is_some() {
        let run = quote! {
            if let ::core::result::Result::Err(error) = #builder.run_under_faults(#test) {
                ::core::panic!("{error}");
            }
        };
        (TokenStream::new(), run)
    } else {
        (output.to_token_stream(), quote!(#builder.run(#test)))
    };
    Ok(quote! {
        #[::core::prelude::v1::test]
        #(#attributes)*
        #visibility fn #name() #output {
            #function
            #run
        }
    })
}

/// Returns where the type of the one argument is.
fn check(function: &ItemFn) -> Result<Span> {
    let signature = &function.sig;
    let is_test =
        |attribute: &&syn::Attribute| attribute.path().segments.last().is_some_and(|it| it.ident == "test");
    if let Some(second) = function.attrs.iter().find(is_test) {
        return Err(Error::new_spanned(
            second,
            "`#[kafka_listen::test]` makes the test and its runtime; remove this",
        ));
    }
    if signature.asyncness.is_none() {
        return Err(Error::new_spanned(signature.fn_token, "write `async fn`"));
    }
    if !signature.generics.params.is_empty() {
        return Err(Error::new_spanned(&signature.generics, "a test cannot be generic"));
    }
    let help = "a test takes one argument: `kafka: TestKafka`";
    match (signature.inputs.first(), signature.inputs.iter().nth(1)) {
        (Some(FnArg::Typed(argument)), None) => Ok(argument.ty.span()),
        (None, _) => Err(Error::new(signature.paren_token.span.join(), help)),
        (Some(FnArg::Typed(_)), Some(wrong)) | (Some(wrong), _) => Err(Error::new_spanned(wrong, help)),
    }
}

fn read_option(options: &mut Written, meta: &ParseNestedMeta<'_>) -> Result<()> {
    if meta.path.is_ident("flavor") {
        return Err(meta.error("the runtime has one thread; for more, write `worker_threads = 2`"));
    }
    if !meta.path.is_ident("faults") {
        return options.read(meta, OPTIONS, Some("faults"));
    }
    options.add(meta, "faults")?;
    if meta.input.peek(token::Paren) {
        meta.parse_nested_meta(|inner| options.read(&inner, FAULT_OPTIONS, None))
    } else if meta.input.peek(Token![=]) {
        Err(meta.error("write `faults`, or `faults(runs = 20, seed = 7)`"))
    } else {
        Ok(())
    }
}

/// Each item becomes a call of its own, so that their types may differ.
fn topics(option: &str, value: &Expr) -> Result<TokenStream> {
    calls(option, value, TOPICS, |option, item| {
        match bare(item) {
            Expr::Tuple(pair) if pair.elems.len() == 2 => {
                values::topic(option, &pair.elems[0])?;
                count("partitions", &pair.elems[1])?
            }
            Expr::Tuple(_) => {
                return Err(Error::new_spanned(item, r#"write a name and its partitions: `("orders", 6)`"#));
            }
            _ => values::topic(option, item)?,
        };
        Ok(quote_spanned!(item.span()=> .topic(#item)))
    })
}

fn broker_config(option: &str, value: &Expr) -> Result<TokenStream> {
    calls(option, value, SETTINGS, |_, item| match bare(item) {
        Expr::Tuple(pair) if pair.elems.len() == 2 => Ok(quote_spanned!(item.span()=> .broker_config #pair)),
        _ => Err(Error::new_spanned(item, r#"write a setting and its value: `("min.insync.replicas", 2)`"#)),
    })
}

fn calls(option: &str, value: &Expr, example: &str, call: values::Reader) -> Result<TokenStream> {
    match bare(value) {
        Expr::Array(list) => Ok(values::items(option, list, call)?.into_iter().collect()),
        _ => Err(Error::new_spanned(value, format!("write `{option} = {example}`"))),
    }
}
