//! The parsers of untrusted bytes, as fuzz targets. The programs in `fuzz/` run them under libFuzzer, and the
//! tests below on seeded mutations. Not part of the public API.

mod batch;
mod frame;
mod segment;

/// A parser, and inputs to start from.
pub struct Target {
    /// Panics if the parser does, or if it accepts something wrong. Returns whether it accepted the input.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that the parser accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// A request frame.
pub const FRAME: Target = Target { run: frame::run, seeds: frame::seeds };
/// The records of a Produce request.
pub const BATCH: Target = Target { run: batch::run, seeds: batch::seeds };
/// The files of a segment.
pub const SEGMENT: Target = Target { run: segment::run, seeds: segment::seeds };

#[cfg(test)]
mod tests {
    use super::*;

    fn mutate(input: &mut Vec<u8>, rng: &mut fastrand::Rng) {
        let at = rng.usize(..=input.len());
        let end = input.len().min(at + rng.usize(1..9));
        match rng.u8(0..8) {
            0 => input.truncate(at),
            1 => drop(input.drain(at..end)),
            2 => input.insert(at, rng.u8(..)),
            3 => input.extend_from_within(at..),
            4 => input[at..end].fill([0, 0x7f, 0x80, 0xff][rng.usize(..4)]),
            _ => input.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }

    fn survives_mutations(target: &Target, rounds: usize) {
        let (seeds, mut rng) = ((target.seeds)(), fastrand::Rng::with_seed(1));
        assert!(seeds.iter().all(|seed| (target.run)(seed)));
        let mutated = |_: &usize| {
            let mut input = seeds[rng.usize(..seeds.len())].clone();
            (0..rng.usize(1..4)).for_each(|_| mutate(&mut input, &mut rng));
            (target.run)(&input)
        };
        let accepted = (0..rounds).filter(mutated).count();
        assert!(0 < accepted && accepted < rounds, "{accepted} of {rounds} were accepted");
    }

    #[test]
    fn no_frame_panics() {
        survives_mutations(&FRAME, 50_000);
    }

    #[test]
    fn no_batch_panics() {
        survives_mutations(&BATCH, 10_000);
    }

    #[test]
    fn no_segment_panics() {
        survives_mutations(&SEGMENT, 1000);
    }
}
