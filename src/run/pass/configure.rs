//! Brings files, kernel and units to the desired state: the `configure` and `activate` stages.

use anyhow::Result;

use super::render::{self, Inputs, Rendered};
use super::{Pass, network, takeover};
use crate::apply::services::{Activation, Outcome, Services};
use crate::apply::{self, State, kernel};
use crate::model::Runtime;
use crate::plan::{Effects, FilePlan, Mode};
use crate::run::Stage;

impl Pass<'_> {
    /// Returns as soon as the units have started; the activation can then confirm that they stay up.
    pub(super) async fn configure<'s>(
        &mut self,
        inputs: &Inputs<'_>,
        rendered: &Rendered,
        state: &mut State,
        services: Services<'s>,
    ) -> Result<(Option<Activation<'s>>, Outcome)> {
        self.report.begin(Stage::Configure);
        let (options, root, mode, desired) = (self.options, self.root, self.mode, &rendered.desired);
        if !options.skips(Stage::Configure) {
            takeover::inherit(root, inputs.machine, desired, state)?;
            self.report.warnings.extend(takeover::script_returns_at_boot(root, inputs.machine));
        }
        let ledger = state.ledger.clone();
        let observed = apply::observe::files(root, desired, &ledger)?;
        let stage_of = |path: &str| if render::is_identity(path) { Stage::Identity } else { Stage::Configure };
        let mut plan = FilePlan::new(desired, &observed, &ledger, &|path| !options.skips(stage_of(path)));
        if let Some(record) = &rendered.credentials {
            (plan.ledger.users, plan.ledger.given_tokens) = (record.users.clone(), record.given_tokens.clone());
        }
        apply::files::set_aside(root, &plan, state);
        self.report.warnings.append(&mut state.warnings);

        if !options.skips(Stage::Identity) {
            self.report.changes.extend(apply::users::add(root, desired, mode)?);
            self.report.add(takeover::close_secrets(root, desired, mode)?);
        }

        let mut activation = None;
        if self.runs_live(Stage::Activate) {
            let changing = plan.files.iter().filter(|step| step.changes_content()).map(|step| step.path.to_owned());
            let observed = activation.insert(services.observe(changing.collect(), mode).await?);
            self.report.changes.extend(observed.prepare().await?);
        }

        // The kubelet waits for containerd's restart, the longest step of a boot. Unlike Docker, it adds no firewall rules.
        let runtime = Runtime::Containerd.unit().unwrap_or_default();
        let unhindered = activation.as_ref().filter(|_| plan.obstacles.is_empty());
        let first = unhindered.map(|activation| activation.needed_ahead(runtime)).unwrap_or_default();
        if mode == Mode::Apply {
            apply::files::begin(root, &plan, state, &first)?;
        }
        if let Some(activation) = activation.as_mut().filter(|_| !first.is_empty()) {
            activation.restart_ahead(runtime).await;
        }

        let with_kernel = self.runs_live(Stage::Configure);
        let (written, network) = std::thread::scope(|scope| {
            let (settings, release) = (inputs.settings, inputs.release);
            let network =
                with_kernel.then(|| scope.spawn(|| network::converge(settings, release, mode, options.timeout)));
            let written =
                if mode == Mode::Apply { apply::files::finish(root, desired, &plan, state, &first) } else { Ok(()) };
            (written, network.map(|thread| thread.join().expect("the firewall thread does not panic")))
        });
        written?;
        self.report.changes.extend(plan.describe(desired, mode == Mode::Preview));
        if let Some(network) = network {
            self.report.add(network?);
            self.report.add(kernel::converge(&desired.sysctls, mode));
        }

        let mut outcome = Outcome::default();
        if let Some(activation) = &mut activation {
            self.report.begin(Stage::Activate);
            outcome = activation.activate().await?;
            let (changes, warnings) = (std::mem::take(&mut outcome.changes), std::mem::take(&mut outcome.warnings));
            self.report.add(Effects { changes, warnings });
        }
        Ok((activation, outcome))
    }
}
