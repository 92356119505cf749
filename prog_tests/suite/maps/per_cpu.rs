//! In a per-CPU map a program sees only its own CPU's value, and user space sees them all.

use kernbed::prelude::*;
use progs::Maps;

#[selftest(requires(cpus(2)))]
fn map_per_cpu() -> Result<()> {
    let skel = load!(Maps)?;
    let counts = TypedMap::<u32, u32>::new(&skel.maps.per_cpu)?;
    counts.set(0, 100)?;
    let before = std::thread::available_parallelism()?;
    for cpu in [0, 1, 1, 0, 1] {
        let _pin = CpuPin::to(cpu)?;
        ASSERT_EQ!(test_run(&skel.progs.count_on_this_cpu, &[])?.returned as usize, cpu);
    }
    let mut expected = vec![100; kernbed::libbpf_rs::num_possible_cpus()?];
    expected[..2].copy_from_slice(&[102, 103]);
    ASSERT_EQ!(counts.get_per_cpu(0)?, Some(expected.clone()));
    ASSERT_EQ!(counts.get_per_cpu(1)?, None, "past the end");

    ASSERT_EQ!(std::thread::available_parallelism()?, before, "CPUs once the pin has gone");
    ASSERT_ERRNO!(CpuPin::to(expected.len()), libc::EINVAL, "a CPU that does not exist");
    Ok(())
}
