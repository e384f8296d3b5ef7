//! Random choices. With a seed they are those of Python's `random`, so that a value that was
//! seeded with a host's name stays what it was under Ansible.

use aws_lc_rs::digest::{SHA512, digest};

use super::{Fault, Res};
use crate::data::Val;

const WORDS: usize = 624;

pub enum Random {
    System,
    /// The Mersenne Twister's state, and the next word of it.
    Seeded(Box<[u32; WORDS]>, usize),
}

impl Random {
    pub fn new(seed: Option<&Val>) -> Res<Random> {
        let Some(seed) = seed else { return Ok(Random::System) };
        let big_endian = match seed.as_str() {
            Some(text) => [text.as_bytes(), digest(&SHA512, text.as_bytes()).as_ref()].concat(),
            None => seed.integer()?.unsigned_abs().to_be_bytes().to_vec(),
        };
        let word = |bytes: &[u8]| bytes.iter().fold(0, |word, byte| word << 8 | u32::from(*byte));
        let mut key: Vec<u32> = big_endian.rchunks(4).map(word).collect();
        key.truncate(key.iter().rposition(|word| *word != 0).unwrap_or(0) + 1);
        Ok(Random::Seeded(Box::new(state(&key)), 0))
    }

    fn word(&mut self) -> Res<u32> {
        let Random::Seeded(state, at) = self else {
            let mut bytes = [0; 4];
            aws_lc_rs::rand::fill(&mut bytes)
                .map_err(|_| Fault::invalid("the system gives no random numbers"))?;
            return Ok(u32::from_le_bytes(bytes));
        };
        let mixed = state[*at] & 0x8000_0000 | state[(*at + 1) % WORDS] & 0x7fff_ffff;
        let mut word = state[(*at + 397) % WORDS] ^ mixed >> 1 ^ ((mixed & 1) * 0x9908_b0df);
        state[*at] = word;
        *at = (*at + 1) % WORDS;
        word ^= word >> 11;
        word ^= word << 7 & 0x9d2c_5680;
        word ^= word << 15 & 0xefc6_0000;
        Ok(word ^ word >> 18)
    }

    /// A number from 0 to just below `bound`.
    pub fn below(&mut self, bound: u128) -> Res<u128> {
        let bits =
            bound.checked_ilog2().ok_or_else(|| Fault::invalid("there is nothing to choose from"))? + 1;
        loop {
            let mut number = 0;
            for done in (0..bits).step_by(32) {
                number |= u128::from(self.word()? >> 32u32.saturating_sub(bits - done)) << done;
            }
            if number < bound {
                return Ok(number);
            }
        }
    }

    pub fn choice<T: Clone>(&mut self, items: &[T]) -> Res<T> {
        Ok(items[self.below(items.len() as u128)? as usize].clone())
    }
}

/// The reference implementation's `init_by_array`.
fn state(key: &[u32]) -> [u32; WORDS] {
    let spread = |word: u32, factor: u32| (word ^ word >> 30).wrapping_mul(factor);
    let mut state = [19_650_218; WORDS];
    for i in 1..WORDS {
        state[i] = spread(state[i - 1], 1_812_433_253).wrapping_add(i as u32);
    }
    let (mut i, keyed) = (1, key.len().max(WORDS));
    for round in 0..keyed + WORDS - 1 {
        let j = round % key.len();
        state[i] = match round < keyed {
            true => (state[i] ^ spread(state[i - 1], 1_664_525)).wrapping_add(key[j]).wrapping_add(j as u32),
            false => (state[i] ^ spread(state[i - 1], 1_566_083_941)).wrapping_sub(i as u32),
        };
        i += 1;
        if i == WORDS {
            (state[0], i) = (state[WORDS - 1], 1);
        }
    }
    state[0] = 0x8000_0000;
    state
}
