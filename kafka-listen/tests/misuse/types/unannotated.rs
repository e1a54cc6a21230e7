use kafka_listen::prelude::*;

async fn forgotten() {}

struct Service;

impl Service {
    async fn forgotten(&self) {}
}

fn main() {
    let _ = listeners![forgotten];
    let _ = listeners![Service::forgotten];
}
