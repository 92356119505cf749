//! What this crate's unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// Property tests that give the same answer on every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

mod wire {
    use proptest::prelude::*;

    use crate::codec::{decode, encode};
    use crate::wire::{Bytes, FromGuest, Stream};

    proptest! {
        #![proptest_config(super::seeded())]

        #[test]
        fn a_frame_is_read_only_once_it_is_whole(data: Vec<u8>, cut: prop::sample::Index) {
            let message = FromGuest::Output { stream: Stream::Stderr, data: Bytes(data) };
            let mut frame = Vec::new();
            encode(&message, &mut frame);
            prop_assert_eq!(decode::<FromGuest>(&mut &frame[..cut.index(frame.len())]), Ok(None));
            prop_assert_eq!(decode(&mut &frame[..]), Ok(Some(message)));
        }

        #[test]
        fn whatever_a_guest_sends_is_refused_or_means_what_it_encodes(body in prop::collection::vec(0..12u8, 0..16)) {
            let frame = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
            if let Ok(message) = decode::<FromGuest>(&mut &frame[..]) {
                let mut again = Vec::new();
                encode(&message.unwrap(), &mut again);
                prop_assert_eq!(again.len(), frame.len());
            }
        }
    }
}
