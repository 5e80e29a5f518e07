use cache_runtime::cached;

struct Filter {
    city: String,
    limit: usize,
}

#[cached(key = "shops:<city>", ttl = 30)]
async fn argument(db: &(), city: &str, page: u32) {}

#[cached(key = "shops", tags = ["city:<city>"], ttl = 30)]
async fn only_in_a_tag(city: &str) {}

#[cached(key = "shops", tags = ["city:<town>"], with(town = city.trim()), ttl = 30)]
async fn only_in_a_tags_with(city: &str) {}

#[cached(key = "shops:<city>", ttl = 30)]
async fn destructured(Filter { city, limit }: Filter) {}

#[cached(key = "stars", ttl = 30)]
async fn text_is_no_handle(repo: &str) {}

#[cached(key = "shops:<filter.city>", ttl = 30)]
async fn other_field(filter: &Filter) -> usize {
    filter.city.len().min(filter.limit)
}

#[cached(key = "shops:<city>", with(city = filter.city.trim()), ttl = 30)]
async fn other_field_by_pattern(filter: &Filter) -> usize {
    let Filter { limit, .. } = filter;
    *limit
}

#[cached(key = "shops:<filter.city>", ttl = 30)]
async fn handed_on(filter: &Filter) -> usize {
    other_field(filter).await
}

#[cached(key = "shops:<repo.city>", ttl = 30)]
async fn other_field_of_a_handle(repo: &Filter) -> usize {
    repo.limit
}

#[cached(key = "greeting", ttl = 30)]
async fn in_a_format_string(_name: &str) -> String {
    format!("hello {_name:>8}")
}

#[cached(key = "padded", ttl = 30)]
async fn as_a_width(_width: usize) -> String {
    format!("{:>_width$}", 1)
}

#[cached(key = "shops", skip(trcae), ttl = 30)]
async fn misspelt_skip(trace: u8) {}

#[cached(key = "shop:<id>", skip(id), ttl = 30)]
async fn keyed_and_skipped(id: u8) {}

impl Filter {
    #[cached(key = "limit", ttl = 30)]
    async fn field(&self) -> usize {
        self.limit
    }

    #[cached(key = "shops:<self.limit>", ttl = 30)]
    async fn in_a_macro(&self) -> Vec<usize> {
        vec![self.limit, self.city.len()]
    }

    #[cached(key = "shops:<name>", with(name = self.name()), ttl = 30)]
    async fn beside_a_method(&self) -> usize {
        self.limit
    }
}

#[cached(key = "stars", ttl = 30)]
async fn convertible_text_is_no_handle(repo: impl Into<String>) {}

#[cached(key = "issue:<n>", ttl = 30)]
async fn an_id_is_no_handle(repo: RepoId, n: i64) {}

struct RepoId(u64);

impl Filter {
    fn schema(&self) -> &str {
        &self.city
    }

    #[cached(key = "invoice:<id>", ttl = 30)]
    async fn through_a_method(&self, id: u8) -> usize {
        self.schema().len()
    }

    #[cached(key = "invoice:<id>", ttl = 30)]
    async fn through_a_method_in_a_macro(&self, id: u8) -> String {
        format!("{}.invoices", self.schema())
    }

    #[cached(key = "invoice:<self.limit>", skip(trace), ttl = 30)]
    async fn through_a_function(&self, trace: u8) -> usize {
        other_field(self).await
    }
}

enum Order {
    Newest,
    Oldest,
}

impl Order {
    #[cached(key = "first", ttl = 30)]
    async fn matched(&self) -> u8 {
        match self {
            Self::Newest => 9,
            Self::Oldest => 1,
        }
    }
}

#[async_trait::async_trait]
trait Boxed {
    async fn limit(&self) -> usize;
}

#[async_trait::async_trait]
impl Boxed for Filter {
    #[cached(key = "limit", ttl = 30)]
    async fn limit(&self) -> usize {
        self.limit
    }
}

fn main() {}
