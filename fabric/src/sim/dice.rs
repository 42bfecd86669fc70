//! The source of every choice that a network makes.

use std::ops::{Deref, DerefMut};

use fastrand::Rng;

pub struct Dice {
    rng: Rng,
    /// How often work that could move does not, out of 256. Seeds differ in temper.
    sloth: u8,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        let mut dice = Self { rng: Rng::with_seed(seed), sloth: 0 };
        dice.sloth = dice.pick([32, 96, 160, 208]);
        dice
    }

    /// Whether a step that could be taken now is put off.
    pub fn dawdles(&mut self) -> bool {
        self.rng.u8(..) < self.sloth
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    pub fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).expect("there is a choice")
    }
}

impl Deref for Dice {
    type Target = Rng;

    fn deref(&self) -> &Rng {
        &self.rng
    }
}

impl DerefMut for Dice {
    fn deref_mut(&mut self) -> &mut Rng {
        &mut self.rng
    }
}
