//! Reading servers, acting on them, and their volumes.

use serde_json::{Value, json};

use super::create::{IMAGE, flavors, zones};
use super::project::{Project, Server, Task, Volume};
use super::request::{Reply, Request, refuse, reply};
use crate::machine::PowerAction::{self, Delete, PowerOff, PowerOn, Reboot, Reset};

impl Server {
    fn status(&self) -> &'static str {
        match self.task {
            Some((Task::Build, _)) => "BUILD",
            Some((Task::Power(Reboot), _)) => "REBOOT",
            Some((Task::Power(Reset), _)) => "HARD_REBOOT",
            _ if self.fault.is_some() => "ERROR",
            _ if self.machine.is_on() => "ACTIVE",
            _ => "SHUTOFF",
        }
    }

    fn task_state(&self) -> Option<&'static str> {
        Some(match self.task?.0 {
            Task::Build => "spawning",
            Task::Power(Reboot) => "rebooting",
            Task::Power(Reset) => "rebooting_hard",
            Task::Power(PowerOn) => "powering-on",
            Task::Power(Delete) => "deleting",
            Task::Power(_) => "powering-off",
        })
    }

    fn allows(&self, action: PowerAction) -> bool {
        let (idle, launched) = (self.task.is_none(), self.machine.boots() > 0);
        match action {
            Delete => true,
            Reset => launched && (idle || self.status().ends_with("REBOOT")),
            Reboot => idle && self.status() == "ACTIVE",
            PowerOn => idle && self.status() == "SHUTOFF",
            _ => idle && launched && self.status() != "SHUTOFF",
        }
    }
}

impl Project {
    pub fn nova(&mut self, request: &Request, path: &[&str]) -> Reply {
        let (id, rest) = match (request.method, path) {
            ("GET", ["flavors"]) => return flavors(),
            ("GET", ["os-availability-zone"]) => return zones(),
            ("GET", ["servers"] | ["servers", "detail"]) => return self.list_servers(request),
            ("POST", ["servers"]) => return self.create_server(request),
            (_, ["servers", id, rest @ ..]) => (*id, rest),
            _ => return refuse(404, "The resource could not be found."),
        };
        let exists = |it: &Server| it.id == id && !it.machine.is_deleted();
        let Some(index) = self.servers.iter().position(exists) else {
            return refuse(404, format!("Instance {id} could not be found."));
        };
        let server = &self.servers[index];
        match (request.method, rest) {
            ("GET", []) => reply(200, json!({"server": self.shown(server)})),
            ("GET", ["os-instance-actions"]) => {
                let newest_first: Vec<_> = server.actions.iter().rev().collect();
                reply(200, json!({ "instanceActions": newest_first }))
            }
            ("GET", ["os-volume_attachments"]) => {
                let device = |it: &Volume| if it.root { "/dev/vda" } else { "/dev/vdb" };
                let attached = self.volumes.iter().filter(|it| it.is_on(id));
                let attached = attached.map(|it| json!({"volumeId": it.id, "device": device(it)}));
                reply(
                    200,
                    json!({"volumeAttachments": Value::from_iter(attached)}),
                )
            }
            ("DELETE", ["os-volume_attachments", volume]) => self.detach(index, volume),
            ("DELETE", []) => self.act(index, json!({"delete": null}), 204),
            ("POST", ["action"]) if request.body.get("os-getConsoleOutput").is_some() => {
                reply(200, json!({"output": server.machine.console()}))
            }
            ("POST", ["action"]) => self.act(index, request.body.clone(), 202),
            _ => refuse(405, "The method is not allowed for this resource."),
        }
    }

    fn shown(&self, server: &Server) -> Value {
        let volumes: Vec<_> = self
            .volumes
            .iter()
            .filter(|it| it.is_on(&server.id))
            .collect();
        let attached = (volumes.iter())
            .map(|it| json!({"id": it.id, "delete_on_termination": it.delete_on_termination}));
        json!({
            "id": server.id,
            "name": server.machine.name(),
            "status": server.status(),
            "created": server.created,
            "locked": server.locked,
            "OS-EXT-STS:task_state": server.task_state(),
            "OS-EXT-AZ:availability_zone": (!server.has_no_host).then(|| server.machine.zone()),
            "OS-SRV-USG:launched_at": (server.machine.boots() > 0).then_some("2026-01-01T00:00:00.000000"),
            "addresses": {"cluster": [{"addr": server.machine.address(), "version": 4}]},
            "metadata": server.metadata,
            "flavor": {"original_name": "m1.medium"},
            "image": if volumes.iter().any(|it| it.root) { json!("") } else { json!({"id": IMAGE}) },
            "fault": server.fault.as_ref().map(|message| json!({"code": 500, "message": message})),
            "os-extended-volumes:volumes_attached": Value::from_iter(attached),
        })
    }

    fn list_servers(&self, request: &Request) -> Reply {
        let pattern = request.query.get("name").map_or("", String::as_str);
        let all = (self.servers.iter().rev())
            .filter(|it| !it.machine.is_deleted() && is_found(pattern, it.machine.name()))
            .map(|it| self.shown(it));
        let (servers, full) = request.page(all.collect(), "id", self.max_page_size)?;
        let mut body = json!({ "servers": servers });
        if let Some(last) = servers
            .last()
            .and_then(|it| it["id"].as_str())
            .filter(|_| full)
        {
            let href = format!("{}/compute/v2.1/servers/detail?marker={last}", self.origin);
            body["servers_links"] = json!([{"rel": "next", "href": href}]);
        }
        reply(200, body)
    }

    fn act(&mut self, index: usize, body: Value, status: u16) -> Reply {
        let verb = body.as_object().and_then(|it| it.keys().next());
        let (name, action) = match (verb.map(String::as_str), body["reboot"]["type"].as_str()) {
            (_, Some("SOFT")) => ("reboot", Reboot),
            (_, Some("HARD")) => ("reboot", Reset),
            (Some("os-stop"), _) => ("stop", PowerOff),
            (Some("os-start"), _) => ("start", PowerOn),
            (Some("delete" | "forceDelete"), _) => ("delete", Delete),
            _ => return refuse(400, "There is no such action."),
        };
        let due = self.due();
        let server = &mut self.servers[index];
        if server.locked {
            return refuse(409, format!("Instance {} is locked", server.id));
        }
        if !server.allows(action) {
            let state = server.task_state().unwrap_or(server.status());
            return refuse(
                409,
                format!(
                    "Cannot '{name}' instance {} while it is in {state}",
                    server.id
                ),
            );
        }
        server.task = Some((Task::Power(action), due));
        server.machine.log_power_action(action);
        server.record(name);
        self.changes.push(body);
        reply(status, Value::Null)
    }

    fn detach(&mut self, index: usize, id: &str) -> Reply {
        let server = &self.servers[index];
        if server.fault.is_some() {
            return refuse(
                409,
                "Cannot 'detach_volume' while the instance is in vm_state error",
            );
        }
        match self
            .volumes
            .iter_mut()
            .find(|it| it.id == id && it.is_on(&server.id))
        {
            None => refuse(404, format!("Volume {id} is not attached to the instance.")),
            Some(volume) if volume.root => refuse(400, "Cannot detach a root device volume"),
            Some(volume) => {
                volume.server = None;
                self.live_detachments += usize::from(server.machine.is_on());
                self.changes.push(json!({ "detach": id }));
                reply(202, Value::Null)
            }
        }
    }
}

/// Searches for a regular expression, of which this knows anchors, dots and sets of letters.
fn is_found(pattern: &str, name: &str) -> bool {
    match pattern.strip_prefix('^') {
        Some(rest) => begins(rest, name),
        None => name
            .char_indices()
            .any(|(at, _)| begins(pattern, &name[at..])),
    }
}

fn begins(pattern: &str, name: &str) -> bool {
    let (mut wanted, mut given) = (pattern.chars(), name.chars());
    let holds = match (wanted.next(), given.next()) {
        (None, _) | (Some('$'), None) => return true,
        (_, None) => false,
        (Some('['), Some(found)) => {
            let set: String = wanted.by_ref().take_while(|it| *it != ']').collect();
            set.contains(found)
        }
        (Some(next), Some(found)) => next == '.' || next == found,
    };
    holds && begins(wanted.as_str(), given.as_str())
}
