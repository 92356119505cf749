//! This crate's tests.

mod events;
mod reports;
mod select;

use crate::testing::seeded;
