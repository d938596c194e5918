use crate::settings::value::*;

/// A size as logrotate reads it. It skips a whole rule that has any other.
#[derive(Clone, Debug, Default)]
pub struct LogSize(String);

impl Value for LogSize {
    const KIND: &'static str = "size";

    fn parse(text: &str) -> Result<Self, Invalid> {
        let size = text.trim();
        let digits = size.strip_suffix(['k', 'K', 'M', 'G']).unwrap_or(size);
        let invalid = || Invalid::new("is not a size", "write digits and then k, M or G, such as 100M").tolerated();
        digits.parse::<u64>().map(|_| Self(size.to_owned())).map_err(|_| invalid())
    }
}

impl LogSize {
    /// `None` after a value that was not taken.
    pub fn as_str(&self) -> Option<&str> {
        Some(&*self.0).filter(|size| !size.is_empty())
    }
}

keys! { "Logs":
    /// Rotates `/var/log/*.log`.
    ENABLE_LOGROTATE_FILES: bool = "true", releases("1.20 and later");
    /// The size at which one of those is rotated before its day is over.
    LOGROTATE_MAX_SIZE: LogSize = "100M";
    /// How many rotated copies of it are kept.
    LOGROTATE_FILES_MAX_COUNT: u32 = "5";
    /// Rotates `/var/log/pods/*/*.log`. Earlier releases always do.
    ENABLE_POD_LOG: bool, releases("1.20 and later");
    /// The size at which one of those is rotated before its day is over.
    POD_LOG_MAX_SIZE: LogSize = "5M";
    /// How many rotated copies of it are kept.
    POD_LOG_MAX_FILE: u32 = "5";
    /// Keeps the journal on disk, within 1 GiB.
    SET_JOURNALD_CONFIGURATION: bool = "true", releases("1.24 and later");
}
