//! One pass through the stages, for one snapshot of metadata. A preview is the same pass without its effects.

use std::time::Duration;

use anyhow::Result;

use super::facts::{self, ReleaseFolders};
use super::install::{self, Staged};
use super::render::{self, Inputs};
use super::safety::{Carried, Trial};
use super::status::Expected;
use super::{Options, Report, Stage, cluster, patches, state_folder, storage};
use crate::apply::State;
use crate::apply::services::Services;
use crate::host::journal::Journal;
use crate::host::systemd::Systemd;
use crate::host::{Root, durable};
use crate::model::{Context, EXTRA_ADDONS, Machine, Release, Runtime};
use crate::plan::Mode;
use crate::settings::keys::{EXTRA_ADDONS_HEADER, EXTRA_ADDONS_URL, KUBE_VERSION};
use crate::settings::revision::Revision;
use crate::settings::value::Secret;
use crate::settings::{Fault, Refused, Settings, Snapshot};

const EXTRA_ADDONS_WAIT: Duration = Duration::from_secs(15);

pub struct Pass<'a> {
    pub options: &'a Options,
    pub root: &'a Root,
    pub mode: Mode,
    pub report: &'a mut Report,
    pub carried: &'a mut Carried,
}

impl Pass<'_> {
    /// The `settings` stage has begun with the fetch of `snapshot`.
    pub async fn converge(&mut self, snapshot: &Snapshot) -> Result<()> {
        let (options, root) = (self.options, self.root);
        let settings =
            &Settings::load(snapshot, options.phase).inspect_err(|refused| self.report.warn_of(&refused.0))?;
        self.report.phase = Some(settings.phase);
        self.report.warn_of(&settings.warnings);
        self.list_skipped();
        let machine = &self.prepare_machine(settings)?;
        let patches = &self.carried.stored_patches.take().map_or_else(|| patches::files(root), Ok)?;
        let mut trial = Trial::new(root, options, settings, patches::add_to(Revision::of(settings), patches))?;
        let mut objections = self.heed(trial.objections())?;

        let mut staged = None;
        if !options.skips(Stage::Install) {
            self.report.begin(Stage::Install);
            let staged = staged
                .insert(install::stage(settings, machine, root, &options.source, self.mode, options.timeout).await?);
            if staged.awaits_download() {
                self.report.changes.append(&mut staged.changes);
                self.report.notes.push("the rest of the plan depends on the release that is to be downloaded".into());
                return refuse(objections);
            }
        }
        let release = &self.release(settings, machine, ReleaseFolders::find(root, machine, staged.as_ref())?)?;
        objections.extend(self.heed(trial.objection_to(&release.version).into_iter().collect())?);

        let extra_addons = self.extra_addons(settings).await?;

        self.report.begin(Stage::Identity);
        let inputs =
            Inputs { root, options, settings, machine, release, extra_addons: extra_addons.as_deref(), patches };
        let acts = self.mode == Mode::Apply && self.runs_live(Stage::Activate);
        let (mut state, mut rendered) = loop {
            let mut state = State::load(root, state_folder(settings.phase))?;
            if !state.is_stored {
                trial.recall_logins(&mut state.ledger);
            }
            let rendered = render::render(&inputs, &mut state)?;
            let cx = inputs.context(&rendered.tokens);
            // The files may have been edited while this master waited.
            if !(acts && trial.wait_for_turn(&cx, &rendered.desired, self.carried).await?) {
                break (state, rendered);
            }
        };
        self.report.expected = Expected::all(&rendered.desired);
        self.report.warnings.append(&mut rendered.desired.warnings);
        self.report.notes.append(&mut rendered.desired.notes);

        let systemd = Systemd::system(options.timeout);
        let cx = inputs.context(&rendered.tokens);
        let services = Services { systemd: &systemd, journal: &Journal::SYSTEM, root, desired: &rendered.desired };
        let api_server_is_new = acts && trial.starts_api_server(&cx, &rendered.desired)?;
        let images_wait = match &staged {
            Some(staged) => !self.load_images(staged, &cx, &systemd).await?,
            None => false,
        };
        if self.mode == Mode::Apply {
            trial.begin(&cx, services, acts).await?;
            self.carried.is_committed = true;
        }
        if let Some(staged) = &mut staged {
            staged.commit()?;
            self.report.changes.append(&mut staged.changes);
        }
        if self.runs_live(Stage::Storage) {
            self.report.add(storage::after_install(machine, release, self.mode)?);
            root.forget_folders();
        }
        let (activation, mut started) = self.configure(&inputs, &rendered, &mut state, services).await?;
        if let Some(activation) = &activation {
            activation.confirm(&mut started).await;
        }
        if let Some(staged) = staged.as_ref().filter(|_| images_wait && started.failures.iter().all(|f| f.is_optional))
        {
            self.report.changes.extend(staged.load_images(Runtime::of(&cx), self.mode).await?);
        }
        if acts {
            self.prove(&cx, services, &mut trial, &started, api_server_is_new).await?;
        }
        let is_whole = [Stage::Identity, Stage::Configure].iter().all(|stage| !options.skips(*stage));
        if self.mode == Mode::Apply && is_whole && (acts || !root.is_live()) {
            trial.succeed(&release.version, &rendered.desired, self.carried).await?;
        }

        if settings.is_master() && self.runs_live(Stage::Cluster) {
            self.report.begin(Stage::Cluster);
            self.report.add(cluster::run(root, &cx, self.mode, options.timeout).await?);
        }
        if let Some(staged) = staged {
            self.report.add(staged.finish().await);
        }
        self.report.list_unread_keys(settings);
        started.check().and(refuse(objections))
    }

    /// The `storage` stage, and the facts that depend on it.
    fn prepare_machine(&mut self, settings: &Settings) -> Result<Machine> {
        let (options, root) = (self.options, self.root);
        let mut machine = facts::machine(root, settings)?;
        if self.runs_live(Stage::Storage) {
            self.report.begin(Stage::Storage);
            self.report.add(storage::converge(settings, &machine, self.mode, options.timeout)?);
            root.forget_folders();
        }
        if settings.is_master() {
            machine.occupied_links = facts::link_master_disk(root)?;
        }
        machine.programs = super::programs::observe(root, settings, &machine, !options.skips(Stage::Install))?;
        Ok(machine)
    }

    /// An apply stops at an objection. A preview goes on to show what the change would do, and gets them back.
    fn heed(&self, objections: Vec<Fault>) -> Result<Vec<Fault>> {
        if self.mode == Mode::Preview { Ok(objections) } else { refuse(objections).map(|()| Vec::new()) }
    }

    /// A server that is down does not hold up the master, and does not take away the addons that it served before.
    async fn extra_addons(&mut self, settings: &Settings) -> Result<Option<Vec<u8>>> {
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

    /// Images go in before the manifests that name them, or the kubelet would try to pull them and back off.
    /// Returns false if they must wait, because the runtime does not start until it has its new files.
    async fn load_images(&mut self, staged: &Staged<'_>, cx: &Context<'_>, systemd: &Systemd) -> Result<bool> {
        let runtime = Runtime::of(cx);
        if !self.runs_live(Stage::Activate) || staged.load_images(runtime, Mode::Preview).await?.is_empty() {
            return Ok(true);
        }
        if let (Mode::Apply, Some(unit)) = (self.mode, runtime.unit())
            && systemd.start(unit).await.is_err()
        {
            return Ok(false);
        }
        self.report.changes.extend(staged.load_images(runtime, self.mode).await?);
        Ok(true)
    }

    /// Whether a stage that needs the running machine takes place.
    pub fn runs_live(&self, stage: Stage) -> bool {
        self.root.is_live() && !self.options.skips(stage)
    }

    fn list_skipped(&mut self) {
        let mut skipped: Vec<_> = self.options.skip.iter().map(Stage::to_string).collect();
        if !self.root.is_live() {
            skipped.push("disks, mounts, firewall, sysctls, image loads, services and cluster steps (--root)".into());
        }
        if !durable::can_set_owners() {
            skipped.push("file owners (not run as root)".into());
        }
        (self.report.skipped, self.report.files_only) = (skipped, !self.root.is_live());
    }

    fn release(&mut self, settings: &Settings, machine: &Machine, folders: ReleaseFolders) -> Result<Release> {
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
}

fn refuse(faults: Vec<Fault>) -> Result<()> {
    if faults.is_empty() { Ok(()) } else { Err(Refused(faults).into()) }
}
