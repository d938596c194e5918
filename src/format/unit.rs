//! Unit files and environment files, quoted so that each word reaches the process unchanged.

use std::fmt::{self, Write};

/// The text of a unit or drop-in, built in the order of the calls.
#[derive(Clone, Debug, Default)]
pub struct UnitFile(String);

impl UnitFile {
    pub fn new() -> Self {
        Self::default()
    }

    #[must_use]
    pub fn section(mut self, name: &str) -> Self {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.0 += &format!("[{name}]\n");
        self
    }

    /// Adds a line. `value` is unit syntax, so users' text goes through [`exec_line`] or [`word_list`] first;
    /// even so, no value can start another line or swallow the next.
    #[must_use]
    pub fn set(mut self, key: &str, value: impl fmt::Display) -> Self {
        let value = value.to_string().replace(char::is_control, " ");
        self.0 += &format!("{key}={}\n", value.trim_end_matches(['\\', ' ']));
        self
    }

    /// Adds a line for each value: none or one for an `Option`.
    #[must_use]
    pub fn set_each(self, key: &str, values: impl IntoIterator<Item: fmt::Display>) -> Self {
        values.into_iter().fold(self, |unit, value| unit.set(key, value))
    }
}

impl fmt::Display for UnitFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The value of `ExecStart=` for a program and its arguments. Append ` $NAME` to add an [`argument_list`].
pub fn exec_line(words: &[impl AsRef<str>]) -> String {
    word_list(words).replace('$', "$$")
}

/// The value of a setting that takes quoted words and expands no variable, such as `Environment=`.
pub fn word_list(words: &[impl AsRef<str>]) -> String {
    let line = join_quoted(words).replace('%', "%%");
    line.chars().fold(String::new(), |mut escaped, c| {
        if c.is_ascii_control() {
            let _ = write!(escaped, "\\x{:02x}", c as u8);
        } else if c.is_control() {
            let _ = write!(escaped, "\\u{:04x}", c as u32);
        } else {
            escaped.push(c);
        }
        escaped
    })
}

/// The value of a variable that `ExecStart=` splits into arguments, as `$NAME`. It goes into an [`environment_file`].
pub fn argument_list(words: &[impl AsRef<str>]) -> String {
    join_quoted(words)
}

/// The text of an `EnvironmentFile=`. A shell that sources it reads the same values and runs nothing.
pub fn environment_file(variables: &[(impl AsRef<str>, impl AsRef<str>)]) -> String {
    let line = |name: &str, value: &str| format!("{name}={}\n", quoted(value, &['"', '\\', '$', '`']));
    variables.iter().map(|(name, value)| line(name.as_ref(), value.as_ref())).collect()
}

fn join_quoted(words: &[impl AsRef<str>]) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=/.,:@+%".contains(c);
    let spell = |word: &str| {
        if !word.is_empty() && word.chars().all(is_plain) { word.to_owned() } else { quoted(word, &['"', '\\']) }
    };
    words.iter().map(|word| spell(word.as_ref())).collect::<Vec<_>>().join(" ")
}

fn quoted(text: &str, special: &[char]) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        if special.contains(&c) {
            quoted.push('\\');
        }
        quoted.push(c);
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_keeps_the_order_of_its_lines() {
        let unit = UnitFile::new().section("Unit").set_each("After", ["a", "b"]).section("Service").set("Nice", -5);
        assert_eq!(unit.to_string(), "[Unit]\nAfter=a\nAfter=b\n\n[Service]\nNice=-5\n");
    }

    #[test]
    fn a_value_stays_on_its_line() {
        let unit = UnitFile::new().set("Description", "x\nExecStart=/bin/evil\\").set("User", "etcd");
        assert_eq!(unit.to_string(), "Description=x ExecStart=/bin/evil\nUser=etcd\n");
    }

    #[test]
    fn a_command_hides_what_systemd_would_expand() {
        for (word, written) in [
            ("--v=2", "--v=2"),
            ("a%2Fb", "a%%2Fb"),
            ("$HOME", r#""$$HOME""#),
            (";", r#"";""#),
            ("", r#""""#),
            ("it's", r#""it's""#),
            (r#"a "b" \"#, r#""a \"b\" \\""#),
            ("two\nlines", r#""two\x0alines""#),
        ] {
            assert_eq!(exec_line(&["/bin/x", word]), format!("/bin/x {written}"));
        }
    }

    #[test]
    fn a_split_variable_is_quoted_for_both_passes() {
        let file = environment_file(&[("OPTS", argument_list(&["--v=2", "a b", r"\", "10%", "$(id)"]))]);
        assert_eq!(file, concat!(r#"OPTS="--v=2 \"a b\" \"\\\\\" 10% \"\$(id)\"""#, "\n"));
    }
}
