//! What a provider says, made fit to store: text is cut short, and an identifier is refused.
//!
//! An identifier that was cut short could name something else.

use noderepair_api::conditions::{LONGEST_MESSAGE, shorten};
use noderepair_api::printable;
use noderepair_cloud::{Error, ErrorKind, Group, Machine, MachineState, PowerRecord, Result};

const LONGEST_NAME: usize = 255;
/// A Heat group's is a path.
const LONGEST_ID: usize = 512;

pub(crate) trait Bounded: Sized {
    fn bounded(self) -> Result<Self>;
}

fn is_identifier(text: &str) -> bool {
    text.len() <= LONGEST_ID && printable(text) == text
}

fn check_identifier(what: &str, id: &str) -> Result<()> {
    if is_identifier(id) {
        return Ok(());
    }
    let message = format!(
        "the provider gave {what} that is not printable, or is longer than {LONGEST_ID} bytes: {}",
        shorten(id, 60)
    );
    Err(Error::new(ErrorKind::Unknown, message))
}

impl Bounded for String {
    fn bounded(self) -> Result<Self> {
        Ok(shorten(&self, LONGEST_MESSAGE))
    }
}

impl<T: Bounded> Bounded for Option<T> {
    fn bounded(self) -> Result<Self> {
        self.map(T::bounded).transpose()
    }
}

impl<T: Bounded> Bounded for Vec<T> {
    fn bounded(self) -> Result<Self> {
        self.into_iter().map(T::bounded).collect()
    }
}

impl Bounded for Machine {
    fn bounded(mut self) -> Result<Self> {
        check_identifier("a machine ID", &self.provider_id)?;
        // The operator reads only the labels that it has written, and none of those is like this.
        self.labels.retain(|_, value| is_identifier(value));
        Ok(Self {
            name: shorten(&self.name, LONGEST_NAME),
            location: self.location.map(|it| shorten(&it, LONGEST_NAME)),
            cannot_stop: self.cannot_stop.bounded()?,
            node_name: self.node_name.map(|it| shorten(&it, LONGEST_NAME)),
            state: match self.state {
                MachineState::Changing(text) => MachineState::Changing(text.bounded()?),
                MachineState::Broken(text) => MachineState::Broken(text.bounded()?),
                plain => plain,
            },
            ..self
        })
    }
}

impl Bounded for Group {
    fn bounded(self) -> Result<Self> {
        check_identifier("a group ID", &self.id)?;
        for member in &self.members {
            check_identifier("a machine ID", member)?;
        }
        Ok(Self {
            failure: self.failure.bounded()?,
            ..self
        })
    }
}

impl Bounded for PowerRecord {
    fn bounded(self) -> Result<Self> {
        check_identifier("an action ID", &self.id)?;
        Ok(Self {
            failure: self.failure.bounded()?,
            ..self
        })
    }
}

#[cfg(test)]
mod tests {
    use noderepair_cloud::PowerAction;

    use super::*;
    use crate::matching::tests::machine;

    #[test]
    fn text_is_cut_short_and_an_identifier_is_refused() {
        for bad in ["x".repeat(1 << 20), "a\n\u{1b}[2Jb".into()] {
            let wordy = Machine {
                state: MachineState::Broken(bad.clone()),
                location: Some(bad.clone()),
                labels: [("key".into(), bad.clone())].into(),
                ..machine("c://1", &bad, "10.0.0.1", 0)
            };
            let record = |id: &str| PowerRecord {
                id: id.into(),
                action: PowerAction::Reset,
                failure: Some(bad.clone()),
            };
            let group = |id: &str, member: &str| Group {
                id: id.into(),
                members: vec![member.into()],
                failure: Some(bad.clone()),
                ..Group::default()
            };
            let kept = (
                wordy.bounded().unwrap(),
                record("1").bounded().unwrap(),
                group("g", "c://1").bounded().unwrap(),
            );
            let shown = format!("{kept:?}");
            assert!(shown.len() < 5000 && !shown.contains('\\'), "{shown}");

            for refusal in [
                machine(&bad, "n", "10.0.0.1", 0).bounded().err(),
                record(&bad).bounded().err(),
                group(&bad, "c://1").bounded().err(),
                group("g", &bad).bounded().err(),
            ] {
                assert!(refusal.is_some_and(|it| !it.had_no_effect() && it.message.len() < 200));
            }
        }
    }
}
