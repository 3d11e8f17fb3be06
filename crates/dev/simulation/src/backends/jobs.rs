//! The Jobs that run hooks.

use async_trait::async_trait;
use noderepair_api::{Hook, NodeRepair};
use noderepair_pods::hook::{Jobs, State};
use noderepair_runtime::ApiError;

use super::{Kind, Model};
use crate::scenario::Lie;
use crate::world::World;

#[async_trait]
impl Jobs for Model {
    fn namespace(&self) -> &str {
        "noderepair"
    }

    async fn create(&self, repair: &NodeRepair, hook: &Hook) -> Result<Option<String>, ApiError> {
        let (repair, hook) = (repair.clone(), hook.clone());
        let call = move |world: &mut World| world.write(|it| it.create_job(&repair, &hook));
        self.send(Kind::Effect, call).await.map(|()| None)
    }

    async fn get(&self, name: &str) -> Result<Option<State>, ApiError> {
        let name = name.to_owned();
        let read = move |world: &mut World| {
            world.caller.has_read_unwatched = true;
            let state = world.jobs.get(&name).map(|it| it.state(world.now));
            state.map(|it| {
                if world.lies(Lie::JobsLookDone) {
                    State::Succeeded
                } else {
                    it
                }
            })
        };
        self.read(read).await
    }

    async fn delete(&self, name: &str) -> Result<(), ApiError> {
        let name = name.to_owned();
        let call = move |world: &mut World| world.write(|it| it.delete_job(&name));
        self.send(Kind::Effect, call).await
    }
}
