//! The kernels of a request.

mod named;
mod ready;

pub use self::named::{NamedKernel, without_login};
pub use self::ready::{Foreseen, ReadyKernel, leave, snapshot_of};
