//! Prints a preview.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::summary;
use crate::plan::Action;
use crate::run::Report;

const GREEN: Style = AnsiColor::Green.on_default();
const RED: Style = AnsiColor::Red.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();

pub fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    for change in &report.changes {
        let style = match change.action {
            Action::Create | Action::Start => GREEN,
            Action::Remove | Action::Stop => RED,
            Action::Update | Action::Restart | Action::Reload => YELLOW,
        }
        .bold();
        writeln!(out, "{style}{change}{style:#}")?;
        // A new file's whole text would bury the changes that need a look. `--json` has it.
        for line in change.diff.iter().filter(|_| change.action != Action::Create).flat_map(|diff| diff.lines()) {
            let style = match line.as_bytes().first() {
                Some(b'+') => GREEN,
                Some(b'-') => RED,
                Some(b'~') => YELLOW,
                Some(b'@') => CYAN,
                _ => Style::new(),
            };
            writeln!(out, "{style}{line}{style:#}")?;
        }
    }
    for warning in &report.warnings {
        writeln!(out, "{YELLOW}warning:{YELLOW:#} {warning}")?;
    }
    summary::remarks(report).iter().try_for_each(|remark| writeln!(out, "note: {remark}"))?;
    match report.changes.len() {
        0 => writeln!(out, "{}: nothing to change", summary::machine(report)),
        count => writeln!(out, "{}: {} planned", summary::machine(report), summary::counted(count, "change")),
    }
}
