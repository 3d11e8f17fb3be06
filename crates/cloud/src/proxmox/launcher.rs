//! Cloning, listing and deleting VMs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use async_trait::async_trait;
use noderepair_api::{Launch, ProxmoxServer, keys};
use reqwest::Method;

use super::client::{Client, Known};
use super::id::Id;
use super::tasks::{PATIENCE, persist};
use super::user_data::volume;
use super::vms::{Listing, NAME_LABEL, Resource, Vm};
use crate::catalog::no_such;
use crate::{ErrorKind, LaunchRequest, Launcher, Machine, MachineState, PowerAction, Result};

/// Clear of the low IDs that Proxmox hands out itself.
const VM_IDS: Range<u32> = 100_000..1_000_000;
const IDS_TRIED: u8 = 4;

type Labels = BTreeMap<String, String>;

pub struct Cloner {
    pub client: std::sync::Arc<Client>,
    pub server: ProxmoxServer,
}

/// The IDs that a launch may take. Every try of it, by any replica, asks for the same one, and
/// Proxmox gives it only once. `/cluster/nextid` would reserve nothing.
fn vm_ids(token: &str) -> Vec<u32> {
    let id = |index| {
        let hash =
            ring::digest::digest(&ring::digest::SHA256, format!("{token}/{index}").as_bytes());
        let number = hash
            .as_ref()
            .iter()
            .take(4)
            .fold(0, |sum, byte| sum << 8 | u32::from(*byte));
        VM_IDS.start + number % (VM_IDS.end - VM_IDS.start)
    };
    (0..IDS_TRIED).map(id).collect()
}

fn is_taken(error: &crate::Error) -> bool {
    error.message.contains("already exists")
}

fn carries(known: &Known, labels: &Labels) -> bool {
    labels
        .iter()
        .all(|(key, value)| known.labels.get(key) == Some(value))
}

#[async_trait]
impl Launcher for Cloner {
    async fn launch(&self, request: &LaunchRequest) -> Result<Machine> {
        let operation = self
            .client
            .operation(&format!("create VM {}", request.name));
        let _turn = self.client.throttle.begin_launch(operation).await?;
        let has_cloned = AtomicBool::new(false);
        persist(
            || has_cloned.load(Ordering::Relaxed),
            || self.advance(request, &has_cloned),
        )
        .await
    }

    /// Reads only what it has not seen before, so that a scan of a set at rest is one call.
    async fn list(&self, labels: &Labels) -> Result<Vec<Machine>> {
        let client = &self.client;
        if labels.contains_key(keys::LAUNCH) {
            return match self.launched(labels).await?.1 {
                Some(vm) => Ok(Vec::from_iter(client.describe(&vm).await?)),
                None => Ok(Vec::new()),
            };
        }
        let (listing, mut machines) = (client.listing().await?, Vec::new());
        for listed in listing.vms().filter(|it| VM_IDS.contains(&it.vmid)) {
            let recalled = client.recall(listed);
            match recalled {
                Some(known) if !carries(&known, labels) => {}
                Some(known) if listed.status == "running" => {
                    machines.push(client.machine(listed, known, MachineState::Running))
                }
                _ => match (client.read(&listing, listed).await?, recalled) {
                    (Some(vm), _) if vm.known().is_some_and(|it| carries(&it, labels)) => {
                        machines.extend(client.describe(&vm).await?)
                    }
                    (Some(_), _) => {}
                    (None, Some(known)) => machines.push(client.machine(
                        listed,
                        known,
                        MachineState::Changing("its host does not answer".into()),
                    )),
                    (None, None) => return Err(client.lost(&listing, listed)),
                },
            }
        }
        Ok(machines)
    }

    async fn delete(&self, provider_id: &str) -> Result<()> {
        let (id, has_stopped) = (Id::parse(provider_id)?, AtomicBool::new(false));
        persist(
            || has_stopped.load(Ordering::Relaxed),
            || self.destroy(&id, &has_stopped),
        )
        .await
    }

    async fn remove_user_data(&self, launch: &Launch) -> Result<()> {
        let (client, id) = (&self.client, Id::parse(&launch.provider_id)?);
        let listing = client.listing().await?;
        let vm = client.find(&listing, &id).await?;
        // A VM does not start with a medium that is missing.
        if let Some((vm, (drive, _))) = vm
            .as_ref()
            .and_then(|it| Some((it, it.user_data(&launch.name)?)))
        {
            client
                .insert(
                    &format!("eject the user data of VM {}", vm.id),
                    vm,
                    drive,
                    "none",
                )
                .await?;
        }
        let has_run_it =
            |host: &str| host == launch.location || vm.iter().any(|it| it.listed.host == host);
        for host in listing.hosts().filter(|it| has_run_it(&it.host)) {
            client
                .delete_volume(&host.host, &volume(self.iso_storage(), &launch.name))
                .await?;
        }
        Ok(())
    }
}

impl Cloner {
    fn iso_storage(&self) -> &str {
        self.server.iso_storage.as_deref().unwrap_or("local")
    }

    fn templates<'l>(&self, listing: &'l Listing) -> Vec<&'l Resource> {
        let wanted = &self.server.template;
        let is_it = |it: &&Resource| {
            wanted
                .id()
                .map_or(it.name == wanted.to_string(), |id| id == u64::from(it.vmid))
        };
        listing.templates().filter(is_it).collect()
    }

    /// One sentence for each thing that a launch needs and that does not exist.
    pub async fn mistakes(&self, locations: &[String]) -> Result<Vec<String>> {
        let (listing, mut mistakes) = (self.client.listing().await?, Vec::new());
        if self.templates(&listing).is_empty() {
            let valid: Vec<_> = listing
                .templates()
                .map(|it| self.client.scrub(&it.name))
                .collect();
            mistakes.push(no_such(
                "Proxmox shows this token no template",
                &self.server.template.to_string(),
                "spec.provider.proxmox.server.template",
                &valid,
            ));
        }
        if let Some(template) = self
            .templates(&listing)
            .first()
            .filter(|it| !listing.is_lost(&it.host))
            && let Err(failure) = self
                .client
                .images("list server.isoStorage", &template.host, self.iso_storage())
                .await
            && [ErrorKind::Credentials, ErrorKind::Rejected].contains(&failure.error.kind)
        {
            mistakes.push(format!("{}.", failure.error));
        }
        let hosts: Vec<_> = listing
            .hosts()
            .map(|it| self.client.scrub(&it.host))
            .collect();
        let unknown = locations.iter().filter(|it| !hosts.contains(it));
        mistakes.extend(
            unknown.map(|it| no_such("Proxmox has no host", it, "spec.template.locations", &hosts)),
        );
        Ok(mistakes)
    }

    /// The VM of the launch with these labels. Nothing tells whose a clone is until it has ended, and
    /// a token that sees only its pool does not see it at all, so `None` needs every clone to be over.
    async fn launched(&self, labels: &Labels) -> Result<(Listing, Option<Vm>)> {
        let (client, mut is_cloning) = (&self.client, false);
        let listing = client.listing().await?;
        for template in self
            .templates(&listing)
            .into_iter()
            .filter(|it| !listing.is_lost(&it.host))
        {
            is_cloning |= client.is_busy(template, &["qmclone"]).await?;
        }
        let (listing, ids) = (
            client.listing().await?,
            vm_ids(labels.get(keys::LAUNCH).map_or("", String::as_str)),
        );
        let mut found = None;
        for listed in listing.vms().filter(|it| ids.contains(&it.vmid)) {
            let vm = client
                .read(&listing, listed)
                .await?
                .ok_or_else(|| client.lost(&listing, listed))?;
            if vm.text("lock") != "clone" && vm.known().is_some_and(|it| carries(&it, labels)) {
                found = Some(vm);
            }
        }
        if found.is_none() && is_cloning {
            return Err(client.error(
                ErrorKind::Unknown,
                "look for the new VM",
                "a clone of the template is still running",
            ));
        }
        Ok((listing, found))
    }

    /// Does whatever the launch still lacks.
    async fn advance(&self, request: &LaunchRequest, has_cloned: &AtomicBool) -> Result<Machine> {
        let client = &self.client;
        let vm = self.cloned(request, has_cloned).await?;
        let machine = client.describe(&vm).await?;
        let machine = machine.ok_or_else(|| {
            client.error(ErrorKind::Unknown, "start the new VM", "it has no UUID")
        })?;
        if machine.state == MachineState::Off {
            client
                .attach_user_data(&vm, self.iso_storage(), request)
                .await?;
            client.power(&vm, PowerAction::On).await?;
        }
        Ok(machine)
    }

    async fn cloned(&self, request: &LaunchRequest, has_cloned: &AtomicBool) -> Result<Vm> {
        let (client, purpose) = (&self.client, format!("create VM {}", request.name));
        let refused = |kind, cause: &str| client.error(kind, &purpose, cause);
        let token = request
            .labels
            .get(keys::LAUNCH)
            .ok_or_else(|| refused(ErrorKind::Rejected, "it has no launch token"))?;
        let mut unfinished = client.cloning.lock().await;
        for vmid in vm_ids(token) {
            let listing = match self.launched(&request.labels).await? {
                (_, Some(vm)) => {
                    unfinished.remove(token);
                    return Ok(vm);
                }
                (listing, None) if listing.is_taken(vmid) => continue,
                (listing, None) => listing,
            };
            // A long clone has ended since the last try, and left no VM.
            if let Some(upid) = unfinished.remove(token)
                && let Err(error) = client.finish(&purpose, &upid).await
                && error.had_no_effect()
                && !is_taken(&error)
            {
                return Err(error);
            }
            let cloned = async {
                let upid = self.start_clone(&listing, vmid, request).await?;
                let cloned = client.finish(&purpose, &upid).await;
                if cloned.as_ref().is_err_and(|it| !it.had_no_effect()) {
                    unfinished.insert(token.clone(), upid);
                }
                // A clone that fails takes its VM away again.
                has_cloned.store(cloned.is_ok(), Ordering::Relaxed);
                cloned
            };
            match cloned.await {
                // Somebody else was quicker, or an earlier try of this launch.
                Err(error) if is_taken(&error) => continue,
                cloned => cloned?,
            }
            return self.launched(&request.labels).await?.1.ok_or_else(|| {
                // Another try would make another VM that it cannot see.
                has_cloned.store(false, Ordering::Relaxed);
                refused(
                    ErrorKind::Rejected,
                    &format!(
                        "the token cannot see the new VM {vmid}; delete that, and grant VM.Audit"
                    ),
                )
            });
        }
        let launched = self.launched(&request.labels).await?.1;
        launched
            .ok_or_else(|| refused(ErrorKind::Rejected, "every VM ID that it may have is taken"))
    }

    /// Returns the task.
    async fn start_clone(
        &self,
        listing: &Listing,
        vmid: u32,
        request: &LaunchRequest,
    ) -> Result<String> {
        let (client, purpose) = (&self.client, format!("create VM {}", request.name));
        let refuse = |kind, cause: &str| Err(client.error(kind, &purpose, cause));
        let (host, templates) = (request.location.as_deref(), self.templates(listing));
        match host {
            Some(host) if listing.is_lost(host) => {
                return refuse(ErrorKind::SoldOut, &format!("host {host} is offline"));
            }
            Some(host) if listing.hosts().all(|it| it.host != host) => {
                return refuse(ErrorKind::Rejected, &format!("there is no host {host}"));
            }
            _ => {}
        }
        let template = match templates.iter().min_by_key(|it| {
            (
                listing.is_lost(&it.host),
                Some(it.host.as_str()) != host,
                it.vmid,
            )
        }) {
            None => {
                return refuse(
                    ErrorKind::Rejected,
                    &format!("the token sees no template {}", self.server.template),
                );
            }
            Some(it) if listing.is_lost(&it.host) => {
                return refuse(
                    ErrorKind::Unavailable,
                    &format!("the template's host {} is offline", it.host),
                );
            }
            Some(it) => it,
        };
        let labels = request
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}\n"));
        let description = format!(
            "{NAME_LABEL}={}\n{}",
            request.name,
            labels.collect::<String>()
        );
        let (source, vmid) = (template.vmid.to_string(), vmid.to_string());
        let mut params = vec![
            ("newid", vmid.as_str()),
            ("name", &request.name),
            ("description", &description),
        ];
        params.extend(
            host.filter(|it| *it != template.host)
                .map(|it| ("target", it)),
        );
        params.extend(self.server.pool.as_deref().map(|it| ("pool", it)));
        params.extend(
            self.server
                .storage
                .iter()
                .flat_map(|it| [("full", "1"), ("storage", it.as_str())]),
        );
        Ok(client
            .call(
                &purpose,
                Method::POST,
                &["nodes", &template.host, "qemu", &source, "clone"],
                &params,
            )
            .await?)
    }

    /// Proxmox deletes no VM that runs. `purge` takes it out of HA and of backup jobs.
    async fn destroy(&self, id: &Id, has_stopped: &AtomicBool) -> Result<()> {
        let client = &self.client;
        let Some(vm) = client.find(&client.listing().await?, id).await? else {
            return Ok(());
        };
        let (purpose, started) = (format!("delete VM {}", vm.id), Instant::now());
        client.unless_locked(&purpose, &vm)?;
        if vm.is_protected() {
            return Err(client.error(ErrorKind::Locked, &purpose, "it has protection"));
        }
        if client.state(&vm).await? != MachineState::Off {
            client.power(&vm, PowerAction::Off).await?;
            has_stopped.store(true, Ordering::Relaxed);
            while client.state(&vm).await? == MachineState::Running && started.elapsed() < PATIENCE
            {
                tokio::time::sleep(PATIENCE / 10).await;
            }
        }
        if let Some((_, volume)) = vm.user_data(vm.text("name")) {
            client.delete_volume(&vm.listed.host, volume).await?;
        }
        let upid: String = client
            .call(&purpose, Method::DELETE, &vm.path(&[]), &[("purge", "1")])
            .await?;
        client.follow(&purpose, &upid).await.map(drop)
    }
}
