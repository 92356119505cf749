//! Which changed lines a kernel has been built with, and which of them its tests have run.
//!
//! A [`Survey`] builds the kernel with gcov's counters in the changed code. A [`Tally`] keeps what they have
//! counted during each test. From both comes what was [`Reached`].

mod compilations;
mod gcov;
mod instrument;
mod preprocess;
mod reach;
mod stacks;
mod survey;
mod surveyor;
mod tally;

pub use self::compilations::builds_any_of;
pub use self::reach::{Reached, ReachedFunction};
pub use self::stacks::first_changed_place;
pub use self::survey::Survey;
pub use self::tally::{Phase, Tally};
