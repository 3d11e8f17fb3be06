//! The pods that reboot their own nodes.

use async_trait::async_trait;
use noderepair_api::NodeRepair;
use noderepair_pods::reboot::{self, RebootPods, State};
use noderepair_runtime::ApiError;

use super::{Kind, Model};
use crate::world::World;

#[async_trait]
impl RebootPods for Model {
    async fn create(&self, repair: &NodeRepair, boot_id: &str) -> Result<Option<String>, ApiError> {
        let (repair, boot_id) = (repair.clone(), boot_id.to_owned());
        let call =
            move |world: &mut World| world.write(|it| it.create_reboot_pod(&repair, boot_id));
        self.send(Kind::Effect, call).await
    }

    async fn get(&self, repair: &NodeRepair) -> Result<Option<State>, ApiError> {
        let name = reboot::name(repair);
        let read = move |world: &mut World| {
            world.caller.has_read_unwatched = true;
            world.reboot_pods.get(&name).map(|it| it.state.clone())
        };
        self.read(read).await
    }

    async fn delete(&self, repair: &NodeRepair) -> Result<(), ApiError> {
        let name = reboot::name(repair);
        let call = move |world: &mut World| world.write(|it| drop(it.reboot_pods.remove(&name)));
        self.send(Kind::Effect, call).await
    }
}
