//! The dashboard: the files of its page, and the replies that only that page needs.

mod browse;
mod changes;
mod lag;
mod overview;
mod watch;

use std::sync::Arc;

use axum::Router;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use serde::Deserialize;

use super::reply::{HttpError, JsonReply, off_thread, reply};
use crate::Cluster;
use watch::Watch;

macro_rules! page_files {
    ($($kind:literal: $($name:literal),+;)+) => {
        &[$($((concat!("/dashboard/", $name), $kind, include_str!(concat!("page/", $name)))),+),+]
    };
}

/// The path, media type and text of each file that `index.html` needs.
const FILES: &[(&str, &str, &str)] = page_files! {
    "text/css; charset=utf-8": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8": "main.js", "brokers.js", "chart.js", "dom.js", "feeds.js", "format.js",
        "group.js", "overview.js", "payload.js", "place.js", "record.js", "records.js", "table.js", "topic.js",
        "widgets.js";
};

pub(super) fn router<S: Clone + Send + Sync + 'static>(cluster: Arc<Cluster>) -> Router<S> {
    let index = ("/", "text/html; charset=utf-8", include_str!("page/index.html"));
    let files = FILES.iter().copied().chain([index]).fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    });
    files
        .route("/dashboard/overview", get(overview))
        .route("/dashboard/lag", get(lag))
        .route("/dashboard/records", get(records))
        .with_state(Arc::new(Watch::new(cluster)))
}

type Arguments<T> = Result<Query<T>, QueryRejection>;

impl From<QueryRejection> for HttpError {
    fn from(rejection: QueryRejection) -> Self {
        HttpError::new(rejection.status(), rejection.body_text())
    }
}

async fn overview(State(watch): State<Arc<Watch>>) -> Result<JsonReply, HttpError> {
    watch.note_visit();
    off_thread(move |_| reply(watch.overview())).await
}

#[derive(Deserialize)]
struct OfGroup {
    group: String,
}

async fn lag(State(watch): State<Arc<Watch>>, wanted: Arguments<OfGroup>) -> Result<JsonReply, HttpError> {
    reply(watch.lag_of(&wanted?.group))
}

async fn records(
    State(watch): State<Arc<Watch>>,
    wanted: Arguments<browse::PageQuery>,
) -> Result<JsonReply, HttpError> {
    let Query(wanted) = wanted?;
    off_thread(move |_| reply(browse::page(&watch.cluster, &wanted)?)).await
}
