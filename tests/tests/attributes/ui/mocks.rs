use cache_runtime::cached;

pub struct Repo;

#[mockall::automock]
impl Repo {
    #[cached(key = "shop:<id>", ttl = 30)]
    pub async fn shop(&self, id: u8) -> u8 {
        id
    }
}

fn main() {}
