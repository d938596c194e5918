//! Shows how a download is going: a bar on a terminal, otherwise a log line every few seconds.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

const LINE_INTERVAL: Duration = Duration::from_secs(5);

/// Draws on standard error, and only if that is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Takes the bars off the terminal while `write` runs, or they would be drawn over what it wrote.
pub fn above_bars<T>(write: impl FnOnce() -> T) -> T {
    BARS.suspend(write)
}

pub struct Progress {
    name: &'static str,
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub fn start(name: &'static str, size: Option<u64>) -> Self {
        let style = ProgressStyle::with_template("{prefix:22} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec:>13}");
        let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = BARS.add(bar.with_style(style.expect("a valid template")).with_finish(ProgressFinish::AndClear));
        Self { name, bar: bar.with_prefix(name), last_line: Instant::now() }
    }

    pub fn advance(&mut self, bytes: usize) {
        self.bar.inc(bytes as u64);
        if self.last_line.elapsed() >= LINE_INTERVAL && self.bar.is_hidden() {
            self.last_line = Instant::now();
            let total = self.bar.length().map(|size| format!(" of {}", HumanBytes(size))).unwrap_or_default();
            let (done, rate) = (HumanBytes(self.bar.position()), HumanBytes(self.bar.per_sec() as u64));
            tracing::info!("downloading {}: {done}{total}, {rate}/s", self.name);
        }
    }
}
