//! What a pass takes from outside the settings: the release and extra addons.

use std::time::Duration;

use anyhow::Result;

use super::Pass;
use super::facts::{self, ReleaseFolders};
use super::install;
use crate::model::{EXTRA_ADDONS, Machine, Release};
use crate::settings::Settings;
use crate::settings::keys::{EXTRA_ADDONS_HEADER, EXTRA_ADDONS_URL, KUBE_VERSION};
use crate::settings::value::Secret;

const EXTRA_ADDONS_WAIT: Duration = Duration::from_secs(15);

impl Pass<'_> {
    pub(super) fn release(
        &mut self,
        settings: &Settings,
        machine: &Machine,
        folders: ReleaseFolders,
    ) -> Result<Release> {
        let Some(release) = facts::release(settings, machine, folders)? else {
            let cause = format!("is missing, and no release is installed in {}", machine.kube_home);
            return Err(settings.fault(KUBE_VERSION.name, cause, "set it, or let the install stage fetch one").into());
        };
        settings.check_release(&release.version)?;
        if release.before(18) || release.since(36) {
            self.report.warnings.push(format!("{} is outside the known releases, 1.18 to 1.35", release.version));
        }
        self.report.release = Some(release.version.to_string());
        Ok(release)
    }

    /// A server that is down does not hold up the master, and does not take away the addons that it served before.
    pub(super) async fn extra_addons(&mut self, settings: &Settings) -> Result<Option<Vec<u8>>> {
        let Some(url) = settings.is_master().then(|| settings[EXTRA_ADDONS_URL].as_ref()).flatten() else {
            return Ok(None);
        };
        let downloader =
            install::downloader(settings, &self.options.source, self.options.timeout.min(EXTRA_ADDONS_WAIT))?;
        match downloader.fetch(url, settings[EXTRA_ADDONS_HEADER].as_ref().map(Secret::expose)).await {
            Ok(addons) => Ok(Some(addons)),
            Err(error) => {
                self.report.warnings.push(format!("the addons of EXTRA_ADDONS_URL stay as they are: {error:#}"));
                self.root.read(EXTRA_ADDONS)
            }
        }
    }
}
