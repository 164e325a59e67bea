//! How the blocks of a panel agree on a pivot, through global memory.
//!
//! The *mail* is a buffer in which each block posts its *offer*: its best candidate for the pivot, and that row's
//! values. Each 64-bit word holds 32 bits of data and a stamp that identifies the column, so a reader needs no fence
//! and no flag. A block alternates between two mailboxes. That is enough because each block waits for the offers of all
//! others, so none can get two columns ahead.

use dx::prelude::*;

/// A mailbox has the row's words first, and then the offer's, which get a cache line of their own.
const ROW_WORDS: usize = 64;
pub const MAILBOX_WORDS: usize = ROW_WORDS + 16;
/// The first of the offer's words, their distance and their number.
const OFFER: [usize; 3] = [ROW_WORDS, 1, 3];

/// Two for each block, and for at least `FEW_BLOCKS`. They must start as zeros. Their fixed shape saves bounds checks.
pub type Mailboxes<'k> = GlobalBatchMut<'k, u64, Fixed<RowMajorTile<1, MAILBOX_WORDS>>>;
type Mailbox<'k> = GlobalMut<'k, u64, Fixed<RowMajorTile<1, MAILBOX_WORDS>>>;

/// Up to this many blocks, a warp reads every block's row along with the offers, and so waits for memory only once.
pub const FEW_BLOCKS: usize = 4;

/// An element type that can be sent as 32-bit words.
pub trait Words: Field {
    fn word(self, index: usize) -> u32;
    fn from_words(words: [u32; 4]) -> Self;
}

impl Words for f32 {
    fn word(self, _: usize) -> u32 {
        self.to_bits()
    }

    fn from_words(words: [u32; 4]) -> Self {
        Self::from_bits(words[0])
    }
}

impl Words for f64 {
    fn word(self, index: usize) -> u32 {
        (self.to_bits() >> (32 * index)) as u32
    }

    fn from_words(words: [u32; 4]) -> Self {
        Self::from_bits(u64::from(words[0]) | u64::from(words[1]) << 32)
    }
}

impl<T: Words> Words for Complex<T>
where
    Self: Field,
{
    fn word(self, index: usize) -> u32 {
        let per_part = size_of::<T>() / 4;
        if index < per_part { self.re.word(index) } else { self.im.word(index - per_part) }
    }

    fn from_words(words: [u32; 4]) -> Self {
        let second = size_of::<T>() / 4;
        Self::new(T::from_words(words), T::from_words([words[second], words[second + 1], 0, 0]))
    }
}

/// A row that could be the pivot.
#[derive(Clone, Copy)]
pub struct Offer {
    /// The bits of the candidate's magnitude as an `f64`. As integers, they sort in the same order as the magnitudes.
    pub key: u64,
    /// The row's index after the exchanges so far.
    pub position: u32,
}

impl Offer {
    pub const NONE: Self = Self { key: 0, position: u32::MAX };

    pub fn new<T: Field>(value: T, position: u32) -> Self {
        Self { key: convert::<T::Real, f64>(math::magnitude(value)).to_bits(), position }
    }

    fn from_words(words: [u32; 4]) -> Self {
        Self { key: u64::from(words[0]) | u64::from(words[1]) << 32, position: words[2] }
    }

    /// Of equal magnitudes, the earlier row wins, as in LAPACK.
    pub fn beats(self, other: Self) -> bool {
        (self.key > other.key) | (self.key == other.key) & (self.position < other.position)
    }

    pub fn best_in_warp(self) -> Self {
        let (own_high, own_low) = ((self.key >> 32) as u32, self.key as u32);
        let high = warp::max(own_high);
        let low = warp::max(if own_high == high { own_low } else { 0 });
        let key = u64::from(high) << 32 | u64::from(low);
        Self { key, position: !warp::max(if self.key == key { !self.position } else { 0 }) }
    }
}

/// The mailboxes of all blocks for one column. All lanes of a warp call its methods together.
#[derive(Clone, Copy)]
pub struct Mail<'k> {
    boxes: Mailboxes<'k>,
    stamp: u32,
}

impl<'k> Mail<'k> {
    pub fn for_column(boxes: Mailboxes<'k>, column: usize) -> Self {
        Self { boxes, stamp: column as u32 + 1 }
    }

    fn of(self, block: usize) -> Mailbox<'k> {
        self.boxes.at(2 * block + self.stamp as usize % 2)
    }

    /// Reads `count` words that are `step` apart, without waiting. The second result is zero if all have arrived.
    fn peek(self, mailbox: Mailbox, [first, step, count]: [usize; 3]) -> ([u32; 4], u32) {
        let blank = u64::from(self.stamp) << 32;
        let load = |index: usize| if index < count { mailbox.atomic(0, first + index * step).load() } else { blank };
        let words = [load(0), load(1), load(2), load(3)];
        let missing = ((words[0] ^ blank) | (words[1] ^ blank) | (words[2] ^ blank) | (words[3] ^ blank)) >> 32;
        (words.map(|word| word as u32), missing as u32)
    }

    /// Spins until `peek` finds that all the words have arrived.
    fn receive(self, mailbox: Mailbox, place: [usize; 3]) -> [u32; 4] {
        loop {
            if let (words, 0) = self.peek(mailbox, place) {
                return words;
            }
        }
    }

    /// Posts the block's offer. `value` is this lane's element of the offered row, which has `width` of them.
    pub fn send<T: Words>(self, Offer { key, position }: Offer, width: usize, value: T) {
        let (mailbox, lane) = (self.of(block::idx_x()), warp::lane());
        let send = |index, word: u32| mailbox.atomic(0, index).store(u64::from(self.stamp) << 32 | u64::from(word));
        if lane < 3 {
            send(ROW_WORDS + lane, if lane == 2 { position } else { (key >> (32 * lane)) as u32 });
        }
        for index in (0..size_of::<T>() / 4).filter(|_| lane < width) {
            send(index * width + lane, value.word(index));
        }
    }

    /// Waits for all offers, and returns the position of the pivot's row and this lane's element of that row.
    pub fn winner<T: Words>(self, width: usize) -> (u32, T) {
        let element = [warp::lane() % width, width, size_of::<T>() / 4];
        if grid::dim_x() <= FEW_BLOCKS { self.winner_of_few(element) } else { self.winner_of_many(element) }
    }

    fn winner_of_many<T: Words>(self, element: [usize; 3]) -> (u32, T) {
        let (mut own, mut owner, mut block) = (Offer::NONE, 0, warp::lane());
        while block < grid::dim_x() {
            let offer = Offer::from_words(self.receive(self.of(block), OFFER));
            if offer.beats(own) {
                (own, owner) = (offer, block as u32);
            }
            block += dx::WARP_SIZE;
        }
        let position = own.best_in_warp().position;
        let owner = warp::max(if own.position == position { owner } else { 0 });
        (position, T::from_words(self.receive(self.of(owner as usize), element)))
    }

    fn winner_of_few<T: Words>(self, element: [usize; 3]) -> (u32, T) {
        let last = grid::dim_x() - 1;
        loop {
            let (words, mut missing) = self.peek(self.of(warp::lane().min(last)), OFFER);
            let mut rows = [[0; 4]; FEW_BLOCKS];
            // The mailboxes of absent blocks are read too, from the last one down, so that all reads share one base
            // address and one bounds check.
            for (block, row) in rows.iter_mut().enumerate().rev() {
                let (words, also_missing) = self.peek(self.of(block), element);
                (*row, missing) = (words, missing | if block <= last { also_missing } else { 0 });
            }
            if warp::ballot(missing != 0) == 0 {
                let own = Offer::from_words(words);
                let position = own.best_in_warp().position;
                let owner = warp::ballot(own.position == position).trailing_zeros() as usize;
                let pick = |row: T, block| if block == owner { T::from_words(rows[block]) } else { row };
                return (position, (1..FEW_BLOCKS).fold(T::from_words(rows[0]), pick));
            }
        }
    }
}
