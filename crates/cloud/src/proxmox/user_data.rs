//! The API cannot store user data, so it goes into an ISO image that cloud-init finds by its label.

use std::io::Cursor;

use hadris_iso::read::PathSeparator;
use hadris_iso::write::options::{CreationFeatures, IsoFormatOptions};
use hadris_iso::write::{InputEntry, InputTree, IsoImageWriter};
use reqwest::multipart::{Form, Part};
use reqwest::{Method, RequestBuilder};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::client::Client;
use super::vms::Vm;
use crate::http::Answer;
use crate::{ErrorKind, LaunchRequest, Result};

const USUAL_DRIVE: &str = "ide2";
const SECTOR_BYTES: usize = 2048;

#[derive(Deserialize)]
struct Volume {
    volid: String,
}

fn file_name(machine: &str) -> String {
    format!("noderepair-{machine}.iso")
}

pub fn volume(storage: &str, machine: &str) -> String {
    format!("{storage}:iso/{}", file_name(machine))
}

fn image(request: &LaunchRequest) -> std::result::Result<Vec<u8>, String> {
    let meta_data = json!({"instance-id": request.name, "local-hostname": request.name});
    let files = vec![
        InputEntry::file("meta-data", meta_data.to_string()),
        InputEntry::file("user-data", request.user_data.expose_secret()),
    ];
    let options = IsoFormatOptions {
        volume_name: "CIDATA".into(),
        sector_size: SECTOR_BYTES,
        path_separator: PathSeparator::ForwardSlash,
        // Plain ISO 9660 names can hold no hyphen.
        features: CreationFeatures::extensions(),
        system_id: None,
        volume_set_id: None,
        publisher_id: None,
        preparer_id: None,
        application_id: None,
        strict_charset: false,
    };
    let mut image = Cursor::new(vec![
        0;
        (request.user_data.expose_secret().len() / SECTOR_BYTES
            + 256)
            * SECTOR_BYTES
    ]);
    let files = InputTree::new(PathSeparator::ForwardSlash, files);
    IsoImageWriter::create(&mut image, files, options).map_err(|cause| cause.to_string())?;
    Ok(image.into_inner())
}

impl Vm {
    fn drive_with(&self, sign: &str) -> Option<(&str, &str)> {
        let drives = self
            .config
            .keys()
            .filter(|key| ["ide", "sata", "scsi"].iter().any(|it| key.starts_with(it)));
        let mut volumes =
            drives.filter_map(|key| Some((key.as_str(), self.text(key).split(',').next()?)));
        volumes.find(|(_, volume)| volume.contains(sign))
    }

    /// The drive that holds the user data of the machine with this name, and its volume.
    pub fn user_data(&self, machine: &str) -> Option<(&str, &str)> {
        self.drive_with(&format!(":iso/{}", file_name(machine)))
    }

    /// The user data takes the place of Proxmox's own cloud-init drive, which has the same label.
    /// `None` if it would take that of a disk.
    pub fn drive_for_user_data(&self) -> Option<&str> {
        let usual = self.text(USUAL_DRIVE);
        let is_free = usual.is_empty() || usual.contains("media=cdrom");
        let taken = self
            .user_data(self.text("name"))
            .or(self.drive_with("-cloudinit"));
        taken
            .map(|(drive, _)| drive)
            .or(is_free.then_some(USUAL_DRIVE))
    }
}

impl Client {
    /// Safe to repeat: an upload replaces a file of its name.
    pub async fn attach_user_data(
        &self,
        vm: &Vm,
        storage: &str,
        request: &LaunchRequest,
    ) -> Result<()> {
        let purpose = format!("give VM {} its user data", vm.id);
        let refused = |cause: &str| self.error(ErrorKind::Rejected, &purpose, cause);
        let drive = vm
            .drive_for_user_data()
            .ok_or_else(|| refused("its drive ide2 is a disk"))?;
        let image = image(request).map_err(|cause| refused(&cause))?;
        // Proxmox reads the fields in this order.
        let upload = |builder: RequestBuilder| {
            let file = Part::bytes(image.clone()).file_name(file_name(&request.name));
            let file = file.headers(
                [(
                    reqwest::header::CONTENT_TYPE,
                    reqwest::header::HeaderValue::from_static("application/octet-stream"),
                )]
                .into_iter()
                .collect(),
            );
            builder.multipart(Form::new().text("content", "iso").part("filename", file))
        };
        let path = ["nodes", &vm.listed.host, "storage", storage, "upload"];
        let upid: String = self.send(&purpose, Method::POST, &path, upload).await?;
        self.finish(&purpose, &upid).await?;
        self.insert(&purpose, vm, drive, &volume(storage, &request.name))
            .await
    }

    /// The drive stays, because a running VM can change only its medium.
    pub async fn insert(&self, purpose: &str, vm: &Vm, drive: &str, volume: &str) -> Result<()> {
        let medium = format!("{volume},media=cdrom");
        let _: IgnoredAny = self
            .call(
                purpose,
                Method::PUT,
                &vm.path(&["config"]),
                &[(drive, &medium)],
            )
            .await?;
        Ok(())
    }

    pub async fn images(&self, purpose: &str, host: &str, storage: &str) -> Answer<Vec<String>> {
        let path = ["nodes", host, "storage", storage, "content"];
        let volumes: Vec<Volume> = self.get(purpose, &path, &[("content", "iso")]).await?;
        Ok(volumes.into_iter().map(|it| it.volid).collect())
    }

    /// A volume or a storage that does not exist is no error.
    pub async fn delete_volume(&self, host: &str, volume: &str) -> Result<()> {
        let (purpose, storage) = (
            format!("delete {volume} on {host}"),
            volume.split(':').next().unwrap_or_default(),
        );
        let path = ["nodes", host, "storage", storage, "content", volume];
        let volumes = match self.images(&purpose, host, storage).await {
            Err(failure) if failure.code.iter().any(|it| it.contains("does not exist")) => {
                return Ok(());
            }
            volumes => volumes?,
        };
        if volumes.iter().all(|it| it != volume) {
            return Ok(());
        }
        let upid: String = self.call(&purpose, Method::DELETE, &path, &[]).await?;
        self.finish(&purpose, &upid).await
    }
}
