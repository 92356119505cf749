//! `coverage.info`, in the form that lcov's `geninfo` writes.

use std::fmt::Write;

use crate::model::lines::{Edit, Reach};
use crate::model::validation::Change;
use crate::text::one_line;

/// The changed lines that are known to have run or not. The paths start at the top of the tree.
pub fn render(change: &Change) -> String {
    let mut text = String::new();
    for file in &change.files {
        let lines = || {
            let known =
                [Reach::Ran, Reach::Injected, Reach::BootOnly, Reach::NeverRan, Reach::LeftOut].map(Some);
            file.lines().filter(move |line| line.edit == Edit::Added && known.contains(&line.reach))
        };
        let (ran, of @ 1..) = (lines().filter(|line| line.count > Some(0)).count(), lines().count()) else {
            continue;
        };
        let _ = writeln!(text, "TN:\nSF:{}", one_line(&file.path));
        for line in lines() {
            let _ = writeln!(text, "DA:{},{}", line.number, line.count.unwrap_or(0));
        }
        let _ = writeln!(text, "LF:{of}\nLH:{ran}\nend_of_record");
    }
    text
}
