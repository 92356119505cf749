//! The verifier refuses a pointer that may be null, and says where and why.

use kernbed::prelude::*;
use progs::UncheckedLookup;

#[selftest]
fn verifier_rejection() -> Result<()> {
    let log = kernbed::rejection(open!(UncheckedLookup)?)?;
    // Addresses, the registers' states, the statistics and any advice differ from kernel to kernel.
    let filters = vec![
        (r"(?s)\n\nVerification failed: .*", ""),
        (r"0xffff[0-9a-f]+", "[MAP]"),
        (r"(?m) +; R\d.*$", ""),
        (r"(?m)^(; |0: R1=|processed ).*\n", ""),
    ];
    insta::with_settings!({ filters => filters, prepend_module_to_snapshot => false }, { insta::assert_snapshot!("unchecked_lookup", log) });
    ASSERT_ERRNO!(load!(UncheckedLookup), libc::EACCES);
    Ok(())
}
