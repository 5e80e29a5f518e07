//! The arguments that name a value.

use std::fmt::Write;
use std::sync::LazyLock;

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

pub type Id = u32;

pub(crate) type Key = ArrayString<96>;

/// The type of the cached function's argument.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Keys {
    Integer,
    Newtype,
    Text,
    Compound,
}

/// The argument for [`Keys::Newtype`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct ShopId(pub Id);

/// The argument for [`Keys::Compound`].
#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Search {
    city: &'static str,
    category: &'static str,
    open_now: bool,
    pub page: Id,
}

static TEXTS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let text = |id| format!("copper-kettle-tea-house-wellington-{id}");
    (0..Keys::PREPARED).map(text).collect()
});

static SEARCHES: LazyLock<Vec<Search>> = LazyLock::new(|| {
    let search =
        |page| Search { city: "Wellington", category: "tea-houses", open_now: page % 2 == 0, page };
    (0..Keys::PREPARED).map(search).collect()
});

impl Keys {
    /// Text and compound arguments exist for this many ids, built outside the timed calls.
    pub const PREPARED: Id = 10_000;

    #[inline]
    pub fn text(id: Id) -> &'static str {
        &TEXTS[id as usize]
    }

    /// The id that [`Self::text`] was given.
    pub fn id_in(text: &str) -> Id {
        let number = text.rsplit('-').next().and_then(|number| number.parse().ok());
        number.expect("a text key ends in its id")
    }

    #[inline]
    pub fn search(id: Id) -> &'static Search {
        &SEARCHES[id as usize]
    }

    /// A peer's key, rendered on the stack: cheaper than the `format!` that its users would write.
    pub(crate) fn render(self, id: Id) -> Key {
        let mut key = Key::new();
        match self {
            Self::Integer | Self::Newtype => write!(key, "shop:{id}"),
            Self::Text => write!(key, "shop:{}", Self::text(id)),
            Self::Compound => {
                let Search { city, category, open_now, page } = Self::search(id);
                write!(key, "search:{city}:{category}:{open_now}:{page}")
            }
        }
        .expect("a key fits its buffer");
        key
    }

    /// For a peer with no prefix of its own, whose keys would meet another's.
    pub(crate) fn render_apart(self, id: Id, suffix: &str) -> Key {
        let mut key = self.render(id);
        key.push_str(suffix);
        key
    }
}
