//! The state of the machine's units and pods.

use anyhow::Result;
use serde::Serialize;

use crate::host::systemd::Systemd;
use crate::host::{oom, process};
use crate::plan::{Desired, Process, UnitState};
use crate::remote::probe::Probe;

/// A unit or pod that should run.
#[derive(Clone, Debug)]
pub struct Expected {
    name: String,
    is_pod: bool,
    process: Process,
}

impl Expected {
    pub fn all(desired: &Desired) -> Vec<Self> {
        let units =
            desired.services.iter().map(|service| &service.unit).filter(|unit| unit.state == UnitState::Running);
        let units = units.map(|unit| Self { name: unit.name.clone(), is_pod: false, process: unit.process.clone() });
        let pods =
            desired.pods.iter().map(|pod| Self { name: pod.name.clone(), is_pod: true, process: pod.process.clone() });
        units.chain(pods).collect()
    }

    pub fn unobserved(&self) -> Service {
        let kind = if self.is_pod { "pod" } else { "unit" };
        let wanted_oom_score = self.process.oom_score;
        Service {
            name: self.name.clone(),
            kind,
            state: "unknown".into(),
            is_well: true,
            oom_score: None,
            wanted_oom_score,
        }
    }

    pub async fn observe(&self, systemd: &Systemd, probe: &Probe) -> Result<Service> {
        let (mut state, is_up, pid) = if self.is_pod {
            let pid = process::of_program(&self.process.program, self.process.distinguishing_port())?.first().copied();
            // A pod without a health check may run a program of any name.
            let is_up = pid.is_some() || self.process.health.is_none();
            (
                if pid.is_some() {
                    "running"
                } else if is_up {
                    "unknown"
                } else {
                    "not running"
                }
                .to_owned(),
                is_up,
                pid,
            )
        } else {
            match systemd.status(&self.name).await? {
                Some(unit) => (unit.sub_state.clone(), unit.is_active(), unit.invocation.and_then(|run| run.main_pid)),
                None => ("not loaded".to_owned(), false, None),
            }
        };
        let mut is_well = is_up;
        if let Some(health) = self.process.health.as_ref().filter(|_| is_up) {
            let answer = probe.check(&health.url).await;
            is_well = answer.is_ok();
            state = answer.map_or_else(|error| format!("unhealthy: {error:#}"), |answer| answer.to_string());
        }
        Ok(Service { state, is_well, oom_score: pid.map(oom::score).transpose()?.flatten(), ..self.unobserved() })
    }
}

#[derive(Serialize)]
pub struct Service {
    pub name: String,
    pub kind: &'static str,
    pub state: String,
    #[serde(skip)]
    pub is_well: bool,
    pub oom_score: Option<i32>,
    pub wanted_oom_score: Option<i32>,
}
