//! Queuing a job and waiting for its end.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, timeout};
use zbus::OwnedObjectPath;

use super::bus::{Bus, unless_refused};

/// How often to ask whether a job is still queued. Its signal is lost if the connection drops or systemd re-executes.
const POLL_PERIOD: Duration = Duration::from_millis(250);
const UNIT_ARGUMENT: u8 = 2;

#[derive(Clone, Copy)]
pub(super) enum Job {
    Start,
    Restart,
    Stop,
}

impl Job {
    /// Succeeds when the job is over and not known to have failed. Only the unit's state says what came of it.
    pub(super) async fn run(self, bus: &Bus, unit: &str) -> Result<()> {
        let subscribed = bus.ask(|manager| async move { manager.subscribe().await }).await;
        unless_refused(subscribed, "AlreadySubscribed")?;
        let mut signals = bus
            .ask(|manager| async move { manager.receive_job_removed_with_args(&[(UNIT_ARGUMENT, unit)]).await })
            .await?;

        // Signals that nobody reads stall the whole connection, replies included.
        let (sender, ended) = mpsc::unbounded_channel();
        let drain = async {
            while let Some(signal) = signals.next().await {
                if let Ok(signal) = signal.args() {
                    let _ = sender.send((signal.job, signal.result));
                }
            }
            std::future::pending().await
        };
        let wait = async {
            let job = self.queue(bus, unit).await?;
            timeout(bus.timeout, wait_for(bus, &job, ended)).await.map_err(|_| {
                anyhow!("its job did not end within {:?}; `systemctl list-jobs` shows what it waits for", bus.timeout)
            })?
        };
        tokio::select! {
            biased;
            never = drain => never,
            outcome = wait => outcome,
        }
    }

    pub(super) async fn queue(self, bus: &Bus, unit: &str) -> Result<OwnedObjectPath> {
        bus.ask(|manager| async move {
            let (unit, mode) = (unit.to_owned(), "replace".to_owned());
            match self {
                Job::Start => manager.start_unit(unit, mode).await,
                Job::Restart => manager.restart_unit(unit, mode).await,
                Job::Stop => manager.stop_unit(unit, mode).await,
            }
        })
        .await
    }
}

async fn wait_for(
    bus: &Bus,
    job: &OwnedObjectPath,
    mut ended: mpsc::UnboundedReceiver<(OwnedObjectPath, String)>,
) -> Result<()> {
    let id: u32 =
        job.rsplit('/').next().and_then(|id| id.parse().ok()).context("systemd named a job without a number")?;
    let mut poll = interval_at(Instant::now() + POLL_PERIOD, POLL_PERIOD);
    let mut is_queued = true;
    loop {
        tokio::select! {
            biased;
            Some((path, result)) = ended.recv() => if path == *job {
                ensure!(result == "done", "its job ended as `{result}`");
                return Ok(());
            },
            () = std::future::ready(()), if !is_queued => return Ok(()),
            _ = poll.tick() => {
                let found = bus.ask(|manager| async move { manager.get_job(id).await }).await;
                is_queued = unless_refused(found, "NoSuchJob")?.is_some();
            }
        }
    }
}
