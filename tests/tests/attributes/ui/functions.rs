use cache_runtime::cached;

#[cached(key = "a", ttl = 30)]
fn not_async() -> u8 {
    1
}

#[cached(key = "a", ttl = 30)]
fn returns_a_future() -> impl Future<Output = u8> {
    let one = 1;
    async move { one }
}

#[cached(key = "a", ttl = 30)]
struct NotAFunction;

trait Repo {
    #[cached(key = "a", ttl = 30)]
    async fn no_body(&self);
}

#[cached(key = "a", ttl = 30, strategy = "logical")]
async fn exclusive(conn: &mut Vec<u8>) -> Option<u8> {
    conn.pop()
}

#[cached(key = "a", ttl = 30, strategy = "logical")]
async fn object(repo: &dyn ToString) -> String {
    repo.to_string()
}

#[cached(key = "a", ttl = 30, strategy = "logical")]
async fn generic<'c, E: Into<&'c Vec<u8>>>(executor: E) -> u8 {
    executor.into()[0]
}

#[cached(key = "a:<n>", ttl = 30, strategy = "logical")]
async fn recursive(n: u8) -> u8 {
    if n == 0 { 0 } else { Box::pin(recursive(n - 1)).await }
}

#[cached(key = "a", ttl = 30)]
async fn opaque() -> impl std::fmt::Display {
    1
}

// Each function is still there, so its callers add no errors.
fn main() {
    let _ = (not_async(), NotAFunction, exclusive(&mut Vec::new()));
}
