//! The pure rules, and the client against real etcd processes and against impostors.

mod cluster;
mod impostor;
mod live;
mod misbehaviour;
mod rules;
