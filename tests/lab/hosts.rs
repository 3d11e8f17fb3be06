//! The hosts behind the cloud's servers. `bin/host` does the work.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use noderepair_sandbox::{Hardware, PowerAction};

use crate::shell::{STATE, run_blocking};
use crate::user_data;

const FIRST_NUMBER: u8 = 11;

#[derive(Default)]
pub struct Hosts(Mutex<Vec<Order>>);

#[derive(Clone)]
struct Order {
    name: String,
    number: u8,
    user_data: String,
}

/// Where the lab sees a file of a host's disk.
pub fn file_on(host: &str, path: &str) -> String {
    format!("{STATE}/hosts/{host}/disk{path}")
}

impl Hardware for Hosts {
    fn reserve(&self, name: &str, user_data: &str) -> Ipv4Addr {
        let mut orders = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let number = orders.last().map_or(FIRST_NUMBER, |it| it.number + 1);
        orders.push(Order {
            name: name.into(),
            number,
            user_data: user_data.into(),
        });
        Ipv4Addr::new(10, 200, 0, number)
    }

    fn power(&self, address: Ipv4Addr, action: PowerAction) -> Result<()> {
        let orders = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let order = orders.iter().find(|it| it.number == address.octets()[3]);
        let order = order.context("no host has this address")?;
        println!("   {action:?} {}", order.name);
        tokio::task::block_in_place(|| order.power(action))
    }
}

impl Order {
    fn power(&self, action: PowerAction) -> Result<()> {
        if !Path::new(&file_on(&self.name, "")).exists() {
            self.create()?;
        }
        let verbs: &[&str] = match action {
            PowerAction::PowerOn => &["on"],
            PowerAction::PowerOff | PowerAction::Shutdown => &["off"],
            PowerAction::Reset | PowerAction::Reboot => &["off", "on"],
            PowerAction::Delete => &["delete"],
        };
        verbs
            .iter()
            .try_for_each(|verb| run_blocking(&["host", verb, &self.name]).map(drop))
    }

    fn create(&self) -> Result<()> {
        run_blocking(&["host", "create", &self.name, &self.number.to_string()])?;
        if !self.user_data.is_empty() {
            let script = user_data::as_script(&self.user_data)?;
            fs::write(file_on(&self.name, "/var/lib/cloud/first-boot"), script)?;
        }
        Ok(())
    }
}
