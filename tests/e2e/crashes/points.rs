//! The places at which to crash.

use std::fmt;

use noderepair_sandbox::{Destination, HeldWrite};

/// A kind of write: its method and path, with the object's name left open.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Write {
    pub to: Destination,
    pub call: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    /// The write is sent, and never takes effect.
    Before,
    /// It takes effect, and the operator never hears so.
    After,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Point {
    pub write: Write,
    /// How many writes of the same kind have taken effect first.
    pub earlier: usize,
    pub side: Side,
}

impl Point {
    pub fn following(earlier: &[Write], write: &Write, side: Side) -> Self {
        Self {
            write: write.clone(),
            earlier: earlier.iter().filter(|it| *it == write).count(),
            side,
        }
    }

    /// The first Event stands for all. Each is sent by a task of its own that nothing waits for,
    /// and the operator may not read any, so a crash at one is a crash between two other writes.
    pub fn around(writes: &[Write]) -> Vec<Self> {
        let both_sides = |(index, write)| {
            [Side::Before, Side::After].map(|side| Self::following(&writes[..index], write, side))
        };
        let points = writes.iter().enumerate().flat_map(both_sides);
        points
            .filter(|it| it.earlier == 0 || it.write.call != "POST events")
            .collect()
    }
}

impl fmt::Display for Point {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Write { to, call }, side, number) = (&self.write, self.side, self.earlier + 1);
        write!(formatter, "{side:?} {to:?} {call} #{number}")
    }
}

impl Write {
    pub fn of(held: &HeldWrite) -> Self {
        let segments: Vec<_> = held.path.split('/').skip(1).collect();
        let mut path = match segments.as_slice() {
            ["api", _, "namespaces", _, rest @ ..]
            | ["apis", _, _, "namespaces", _, rest @ ..]
            | ["api", _, rest @ ..]
            | ["apis", _, _, rest @ ..]
            | rest => rest.to_vec(),
        };
        if let Some(name) = path.get_mut(1).filter(|_| held.to != Destination::Etcd) {
            *name = "*";
        }
        Self {
            to: held.to,
            call: format!("{} {}", held.method, path.join("/")),
        }
    }

    /// Writes to Kubernetes vary from run to run: it deletes some pods itself, and a status may
    /// tell of a wait that another run does not have.
    pub fn is_in_every_run(&self) -> bool {
        self.to != Destination::Kubernetes
    }
}
