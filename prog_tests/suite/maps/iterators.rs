//! An iterator runs its program on each object of a kind, afresh for each reader.

use std::io::read_to_string;
use std::os::fd::AsFd;

use kernbed::libbpf_rs::Iter;
use kernbed::prelude::*;
use progs::Iterators;

#[selftest(requires(config("DEBUG_INFO_BTF")))]
fn iterators() -> Result<()> {
    let skel = load!(Iterators)?;

    subtest("task", || {
        let link = skel.progs.children.attach()?;
        let (first, second) = (CuedChild::fork(|| Ok(()))?, CuedChild::fork(|| Ok(()))?);
        ASSERT_STREQ!(
            read_to_string(Iter::new(&link)?)?,
            format!("{} iterators\n{} iterators\n", first.id(), second.id())
        );
        drop(first);
        ASSERT_STREQ!(read_to_string(Iter::new(&link)?)?, format!("{} iterators\n", second.id()));
        Ok(())
    });
    subtest("map_elem", || {
        let squares = TypedMap::<u32, u64>::new(&skel.maps.squares)?;
        (0..4).try_for_each(|number| squares.set(number, (number * number).into()))?;
        let link = skel.progs.elements.attach_iter(squares.as_fd())?;
        ASSERT_STREQ!(read_to_string(Iter::new(&link)?)?, "0=0 1=1 2=4 3=9 end");
        ASSERT_ERRNO!(
            skel.progs.elements.attach_iter(skel.maps.narrow.as_fd()),
            libc::EACCES,
            "values too small for it"
        );
        Ok(())
    });
    Ok(())
}
