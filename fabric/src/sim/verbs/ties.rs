//! Which objects depend on which, and so the order in which they may go.

use std::collections::HashMap;

/// An adapter's live objects, by address.
#[derive(Default)]
pub struct Ties(HashMap<usize, Tie>);

struct Tie {
    uses: Vec<usize>,
    users: usize,
}

impl Ties {
    pub fn is_live(&self, object: usize) -> bool {
        self.0.contains_key(&object)
    }

    /// Null pointers among `uses` stand for nothing.
    pub fn add(&mut self, object: usize, mut uses: Vec<usize>) {
        uses.retain(|&used| used != 0);
        uses.iter().for_each(|used| self.0.get_mut(used).expect("it is live").users += 1);
        self.0.insert(object, Tie { uses, users: 0 });
    }

    /// Returns whether the object was free to go.
    pub fn remove(&mut self, object: usize) -> bool {
        let is_free = self.0[&object].users == 0;
        if is_free {
            for used in self.0.remove(&object).into_iter().flat_map(|tie| tie.uses) {
                self.0.entry(used).and_modify(|tie| tie.users -= 1);
            }
        }
        is_free
    }
}
