//! The controller that keeps a NodeSet at its size and on its template. It is the only writer of a
//! set's status.
//!
//! It launches machines to grow. It takes no node away itself: to shrink it opens a Remove, to
//! roll it opens a Replace, and for planned work it opens a Maintenance repair.

mod context;
mod controller;
mod decide;
mod lost_hosts;
mod member_record;
mod readiness;
mod reconciler;
mod scans;

pub use controller::controller;
pub use member_record::run as record_members;
