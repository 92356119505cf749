//! Makes QEMU forget its translations of some code, so that it logs that again when the next test runs it.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::ops::Range;

use serde_json::json;

use crate::guest::Guest;

/// Has QEMU serve the character device `qtest`, through which the host reaches memory and devices as a CPU would.
pub const QTEST_ARGS: [&str; 2] = ["-object", "qtest,id=registers,chardev=qtest,log=none"];
/// No architecture has smaller pages.
const PAGE_BYTES: u64 = 4096;

/// It writes each page of the `blocks` back as it is.
pub fn forget_translations(guest: &mut Guest, blocks: &[Range<u64>]) -> io::Result<()> {
    if blocks.is_empty() {
        return Ok(());
    }
    // Otherwise the guest could change a page in between.
    guest.qmp.execute("stop", json!({}))?;
    let pages = BTreeSet::from_iter(blocks.iter().map(|block| block.start / PAGE_BYTES * PAGE_BYTES));
    let rewritten = pages.into_iter().try_for_each(|page| rewrite(guest, page));
    guest.qmp.execute("cont", json!({})).and(rewritten)
}

fn rewrite(guest: &mut Guest, page: u64) -> io::Result<()> {
    let answer = guest
        .qmp
        .execute("human-monitor-command", json!({ "command-line": format!("gva2gpa {page:#x}") }))?;
    let physical = answer.as_str().and_then(|text| text.trim().strip_prefix("gpa: "));
    let physical = physical.ok_or_else(|| io::Error::other("the page is not mapped"))?;
    let ask = |line: String| {
        (&guest.qtest).write_all(line.as_bytes())?;
        let mut answer = String::new();
        BufReader::new(&guest.qtest).read_line(&mut answer)?;
        answer
            .strip_prefix("OK")
            .map(|rest| rest.trim().to_owned())
            .ok_or_else(|| io::Error::other("QEMU has refused"))
    };
    let content = ask(format!("b64read {physical} {PAGE_BYTES}\n"))?;
    ask(format!("b64write {physical} {PAGE_BYTES} {content}\n")).map(drop)
}
