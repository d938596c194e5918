//! Command lines, as Kubernetes programs read them.

/// Each flag and its value, whether written `--name=value` or `--name value`. A `_` in a name counts as `-`.
pub fn flags(words: &[String]) -> impl Iterator<Item = (String, &str)> {
    words.iter().enumerate().filter_map(|(index, word)| {
        let flag = word.strip_prefix("--")?;
        let next = || words.get(index + 1).map(String::as_str).filter(|next| !next.starts_with("--"));
        let (name, value) = flag.split_once('=').unwrap_or_else(|| (flag, next().unwrap_or_default()));
        Some((name.replace('_', "-"), value))
    })
}
