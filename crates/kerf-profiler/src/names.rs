//! Names on the command line.

/// A clap parser for an enum with strum's names, in any letter case.
pub fn named<T>() -> impl clap::builder::TypedValueParser<Value = T>
where
    T: strum::VariantNames + std::str::FromStr + Clone + Send + Sync + 'static,
{
    |text: &str| text.parse().map_err(|_| format!("must be one of: {}", T::VARIANTS.join(", ")))
}
