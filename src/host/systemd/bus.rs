//! The connection to systemd: made on first use, and made again when it drops.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use zbus::connection::Builder;
use zbus::proxy::CacheProperties;
use zbus::{Connection, fdo};
use zbus_systemd::systemd1::ManagerProxy;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Bus {
    dial: Box<dyn Fn() -> Builder<'static> + Send + Sync>,
    connection: Mutex<Option<Connection>>,
    pub(super) timeout: Duration,
}

impl Bus {
    pub(super) fn new(dial: impl Fn() -> Builder<'static> + Send + Sync + 'static, timeout: Duration) -> Self {
        Self { dial: Box::new(dial), connection: Mutex::new(None), timeout }
    }

    /// Makes a request, and repeats it while systemd is away, as it is during a re-exec.
    pub(super) async fn ask<T, Answer>(&self, request: impl Fn(ManagerProxy<'static>) -> Answer) -> Result<T>
    where
        Answer: Future<Output = zbus::Result<T>>,
    {
        let mut absence = None;
        let attempts = async {
            loop {
                let answer = async { request(self.manager().await?).await }.await;
                // A bus that was never there is not worth waiting for.
                let was_connected = self.connection.lock().await.is_some();
                match answer {
                    Err(error) if !was_connected => {
                        let remedy = "on a machine without systemd, pass --skip activate";
                        return Err(anyhow!("connect to the system bus: {error}; {remedy}"));
                    }
                    Err(error) if is_passing(&error) => {
                        if absence.replace(error).is_none() {
                            tracing::info!("waiting for systemd to come back");
                        }
                    }
                    answer => return Ok(answer?),
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        let outcome = timeout(self.timeout, attempts).await;
        outcome.unwrap_or_else(|_| {
            let cause = absence.map(|error| format!(": {error}")).unwrap_or_default();
            Err(anyhow!("systemd did not answer within {:?}{cause}", self.timeout))
        })
    }

    pub(super) async fn manager(&self) -> zbus::Result<ManagerProxy<'static>> {
        let mut held = self.connection.lock().await;
        let connection = match held.as_ref().filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None => held.insert((self.dial)().build().await?),
        };
        ManagerProxy::builder(connection).cache_properties(CacheProperties::No).build().await
    }
}

fn is_passing(error: &zbus::Error) -> bool {
    use fdo::Error::{Disconnected, NameHasNoOwner, NoReply, ServiceUnknown, TimedOut};
    match error {
        zbus::Error::InputOutput(_) | zbus::Error::Connection(..) | zbus::Error::Handshake(_) => true,
        zbus::Error::FDO(error) => {
            matches!(**error, Disconnected(_) | NameHasNoOwner(_) | NoReply(_) | ServiceUnknown(_) | TimedOut(_))
        }
        _ => false,
    }
}

/// Whether systemd refused a request with this error of its own, such as `NoSuchUnit`.
pub(super) fn is_refusal(error: &anyhow::Error, refusal: &str) -> bool {
    matches!(error.downcast_ref(), Some(zbus::Error::MethodError(name, ..))
        if name.strip_prefix("org.freedesktop.systemd1.") == Some(refusal))
}

/// `None` in place of a refusal that is expected.
pub(super) fn unless_refused<T>(answer: Result<T>, refusal: &str) -> Result<Option<T>> {
    match answer {
        Err(error) if is_refusal(&error, refusal) => Ok(None),
        answer => answer.map(Some),
    }
}
