//! A stand-in for systemd at the far end of a socket pair, with the habits of the real one that matter here.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use zbus::connection::Builder;
use zbus::{Connection, Guid, Message, OwnedObjectPath, Variant};

use super::{Bus, Systemd};

const START_LIMIT: u32 = 5;

/// What happens when a unit is asked to start.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Behaviour {
    /// The job ends before the reply that names it is sent.
    #[default]
    Instant,
    Takes(Duration),
    FailsAfter(Duration),
    Hangs,
    /// The job is `done`, and the unit waits for its next try.
    CrashLoops,
    Masked,
    /// The connection drops after the reply, and the job's signal with it.
    DropsConnection,
    /// The bus stays, but the manager leaves it for a few requests and the job's signal is lost.
    ReExecutes,
    /// Thousands of other jobs end before the reply.
    Floods,
}

#[derive(Default)]
pub struct FakeUnit {
    pub behaviour: Behaviour,
    pub starts: u32,
    pub main_pid: u32,
    pub needs_reload: bool,
    /// `None` while the unit is not in memory.
    state: Option<(&'static str, &'static str)>,
    invocation: u128,
    started: u64,
}

impl FakeUnit {
    /// A start by someone else: the boot, or systemd after a crash.
    pub fn come_up(&mut self) {
        self.state = Some(("active", "running"));
        self.invocation += 1;
        self.started = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64;
    }

    pub fn crash(&mut self) {
        self.state = Some(("activating", "auto-restart"));
    }

    pub fn hit_start_limit(&mut self) {
        (self.state, self.starts) = (Some(("failed", "failed")), START_LIMIT);
    }
}

#[derive(Default)]
pub struct World {
    units: BTreeMap<String, FakeUnit>,
    /// Reloads and jobs, in order, such as `restart kubelet.service`.
    log: Vec<String>,
    jobs: BTreeSet<u32>,
    last_job: u32,
    away_for: u32,
    pub is_deaf: bool,
}

impl World {
    pub fn unit(&mut self, name: &str) -> &mut FakeUnit {
        self.units.entry(name.to_owned()).or_default()
    }

    pub fn take_log(&mut self) -> Vec<String> {
        std::mem::take(&mut self.log)
    }
}

#[derive(Clone, Default)]
pub struct Fake(Arc<Mutex<World>>);

impl Fake {
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    pub fn client(&self, timeout: Duration) -> Systemd {
        let fake = self.clone();
        let dial = move || {
            let (near, far) = UnixStream::pair().unwrap();
            tokio::spawn(fake.clone().serve(far));
            Builder::unix_stream(near).p2p()
        };
        Systemd { bus: Bus::new(dial, timeout) }
    }

    async fn serve(self, socket: UnixStream) -> zbus::Result<()> {
        let mut calls = Builder::unix_stream(socket).server(Guid::generate()).p2p().build_message_stream().await?;
        let peer = Connection::from(&calls);
        let mut is_subscribed = false;
        while let Some(Ok(call)) = calls.next().await {
            let member = call.header().member().unwrap().to_string();
            let reply = match member.as_str() {
                _ if self.world().is_deaf => continue,
                _ if self.world().away_for > 0 => {
                    self.world().away_for -= 1;
                    refusal(&call, "DBus.Error.ServiceUnknown")
                }
                "Subscribe" if std::mem::replace(&mut is_subscribed, true) => {
                    refusal(&call, "systemd1.AlreadySubscribed")
                }
                "StartUnit" | "RestartUnit" | "StopUnit" => {
                    self.run_job(&peer, &call, &member.replace("Unit", "").to_lowercase()).await?;
                    continue;
                }
                _ => self.answer(&call, &member),
            };
            peer.send(&reply?).await?;
        }
        Ok(())
    }

    fn answer(&self, call: &Message, member: &str) -> zbus::Result<Message> {
        let (mut world, body, header) = (self.world(), call.body(), call.header());
        let reply = Message::method_return(&header);
        match member {
            "Subscribe" => reply.build(&()),
            "Reload" => {
                world.log.push("reload".into());
                world.units.values_mut().for_each(|unit| unit.needs_reload = false);
                reply.build(&())
            }
            "GetJob" if world.jobs.contains(&body.deserialize()?) => {
                reply.build(&path("job", body.deserialize::<u32>()?))
            }
            "GetJob" => refusal(call, "systemd1.NoSuchJob"),
            "ResetFailedUnit" => match world.unit(body.deserialize()?) {
                FakeUnit { state: None, .. } => refusal(call, "systemd1.NoSuchUnit"),
                unit => {
                    unit.starts = 0;
                    reply.build(&())
                }
            },
            "ListUnitsByPatterns" => {
                let (_, names): (Vec<String>, Vec<String>) = body.deserialize()?;
                let rows = names.iter().filter_map(|name| {
                    let (active, sub) = world.units.get(name)?.state?;
                    Some((
                        name,
                        "",
                        "loaded",
                        active,
                        sub,
                        "",
                        path("unit", hex::encode(name)),
                        0u32,
                        "",
                        path("job", 0),
                    ))
                });
                reply.build(&rows.collect::<Vec<_>>())
            }
            "Get" => {
                let name = hex::decode(header.path().unwrap().rsplit('/').next().unwrap()).unwrap();
                let unit = world.unit(str::from_utf8(&name).unwrap());
                reply.build(&match body.deserialize::<(&str, &str)>()?.1 {
                    "InvocationID" => Variant::from(unit.invocation.to_be_bytes().to_vec()),
                    "InactiveExitTimestamp" => unit.started.into(),
                    "MainPID" => unit.main_pid.into(),
                    "NeedDaemonReload" => unit.needs_reload.into(),
                    other => panic!("no property {other}"),
                })
            }
            _ => refusal(call, "DBus.Error.UnknownMethod"),
        }
    }

    async fn run_job(&self, peer: &Connection, call: &Message, verb: &str) -> zbus::Result<()> {
        let (name, _): (String, String) = call.body().deserialize()?;
        let behaviour = if verb == "stop" { Behaviour::Instant } else { self.world().unit(&name).behaviour };
        if behaviour == Behaviour::Masked {
            return peer.send(&refusal(call, "systemd1.UnitMasked")?).await;
        }
        let id = {
            let mut world = self.world();
            world.log.push(format!("{verb} {name}"));
            world.last_job += 1;
            let id = world.last_job;
            world.jobs.insert(id);
            id
        };
        let reply = Message::method_return(&call.header()).build(&path("job", id))?;
        match behaviour {
            Behaviour::Hangs => peer.send(&reply).await,
            Behaviour::Takes(delay) | Behaviour::FailsAfter(delay) => {
                peer.send(&reply).await?;
                let (fake, peer, verb) = (self.clone(), peer.clone(), verb.to_owned());
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    job_removed(&peer, id, &name, fake.finish(id, &verb, &name)).await
                });
                Ok(())
            }
            Behaviour::DropsConnection => {
                self.finish(id, verb, &name);
                peer.send(&reply).await?;
                peer.clone().close().await
            }
            Behaviour::ReExecutes => {
                self.finish(id, verb, &name);
                self.world().away_for = 3;
                peer.send(&reply).await
            }
            _ => {
                let flood = if behaviour == Behaviour::Floods { 3000 } else { 0 };
                for other in 0..flood {
                    job_removed(peer, 10_000 + other, [&name, "other.service"][other as usize % 2], "canceled").await?;
                }
                job_removed(peer, id, &name, self.finish(id, verb, &name)).await?;
                peer.send(&reply).await
            }
        }
    }

    fn finish(&self, job: u32, verb: &str, name: &str) -> &'static str {
        let mut world = self.world();
        world.jobs.remove(&job);
        let unit = world.unit(name);
        unit.starts += 1;
        match unit.behaviour {
            _ if verb == "stop" => unit.state = None,
            _ if verb == "start" && unit.state == Some(("active", "running")) => {}
            behaviour if unit.starts > START_LIMIT || matches!(behaviour, Behaviour::FailsAfter(_)) => {
                unit.state = Some(("failed", "failed"));
                return "failed";
            }
            Behaviour::CrashLoops => unit.crash(),
            _ => unit.come_up(),
        }
        "done"
    }
}

fn path(kind: &str, name: impl std::fmt::Display) -> OwnedObjectPath {
    format!("/org/freedesktop/systemd1/{kind}/{name}").try_into().unwrap()
}

fn refusal(call: &Message, name: &str) -> zbus::Result<Message> {
    Message::error(&call.header(), format!("org.freedesktop.{name}")).build(&name)
}

async fn job_removed(peer: &Connection, id: u32, unit: &str, result: &str) -> zbus::Result<()> {
    let signal = Message::signal("/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager", "JobRemoved");
    peer.send(&signal.build(&(id, path("job", id), unit, result))?).await
}
