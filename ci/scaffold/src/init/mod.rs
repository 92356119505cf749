//! Settings for the tests that a project has already.

mod kinds;
mod project;
mod proposal;
mod scripts;

pub use self::kinds::propose;
pub use self::project::Project;
