//! All of the crate `kernbed` but its runner, which is more than half of a first build.
//!
//! A test binary that is built with this one has the `kernbed` command run its tests. Depend on it under the name
//! that the macros look for:
//!
//! ```toml
//! [dependencies]
//! kernbed = { package = "kernbed-lite", path = "../kernbed/harness/lite" }
//! ```

mod hand_over;

use hand_over::to_the_command as run_on_the_host;

include!("exports.rs");
