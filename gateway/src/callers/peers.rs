//! The other gateways, with which this one shares what callers have spent. They need no operator and no API server for it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};
use weir_protocol::token::token_digest;
use weir_relay::http::keys;
use weir_relay::http::upstream::Upstream;

use super::caller::Caller;
use super::directory::Directory;
use super::limits::account::Account;
use super::limits::spending::Spending;

/// On the admin port.
pub const ROUTE: &str = "/spending";
/// Room for [`CALLERS_PER_MESSAGE`], each as busy as can be at 20 gateways.
pub const MAX_BYTES: usize = 16 << 20;
const CALLERS_PER_MESSAGE: usize = 100;
const TELLING_PERIOD: Duration = Duration::from_millis(500);
/// So that a flood over its limit costs a bounded number of messages.
const CONSULTING_PAUSE: Duration = Duration::from_millis(5);
/// A gateway that takes longer is not waited for again until it has answered.
const ANSWER_LIMIT: Duration = Duration::from_millis(500);

/// A request on [`ROUTE`], and its answer.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    boot_id: Arc<str>,
    purpose: Purpose,
    /// By the caller's name, and then by the boot id of the gateway where it was spent.
    spent: BTreeMap<Arc<str>, Vec<(Arc<str>, Spending)>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Purpose {
    News,
    /// The answer is to tell of the same callers.
    Question,
    /// For a gateway that has just started, or has missed some news. It also gets what was spent at others, which may have gone.
    Welcome,
}

pub struct Peers {
    directory: Arc<Directory>,
    boot_id: Arc<str>,
    token: RwLock<Option<String>>,
    all: RwLock<BTreeMap<SocketAddr, Arc<Peer>>>,
    reachable: AtomicU64,
    /// Requests that wait to hear the others on their caller.
    questions: Mutex<Vec<(Arc<Caller>, oneshot::Sender<()>)>>,
    has_questions: Notify,
    /// Those that have requests here, or news that is not told yet. Thousands of others may be at rest.
    active: Mutex<Vec<Arc<Caller>>>,
}

struct Peer {
    upstream: Upstream,
    state: Mutex<PeerState>,
}

#[derive(Default)]
struct PeerState {
    boot_id: Option<Arc<str>>,
    is_silent: bool,
    has_refused: bool,
    /// It has had a welcome, and all news since.
    is_up_to_date: bool,
}

impl PeerState {
    fn is_proven(&self) -> bool {
        self.boot_id.is_some() && !self.is_silent
    }
}

impl Peers {
    pub fn start(directory: Arc<Directory>) -> Arc<Self> {
        let peers = Arc::new(Self {
            directory,
            boot_id: format!("{:016x}", fastrand::u64(..)).into(),
            token: RwLock::default(),
            all: RwLock::default(),
            reachable: AtomicU64::new(0),
            questions: Mutex::default(),
            has_questions: Notify::new(),
            active: Mutex::default(),
        });
        tokio::spawn(peers.clone().keep_telling());
        tokio::spawn(peers.clone().keep_consulting());
        peers
    }

    pub fn set_token(&self, token: Option<String>) {
        *self.token.write() = token;
    }

    /// The admin addresses of all gateways. This one's own may be among them.
    pub fn set_addresses(&self, addresses: &BTreeSet<SocketAddr>) {
        let mut all = self.all.write();
        all.retain(|address, _| addresses.contains(address));
        for &address in addresses {
            if let Ok(upstream) = Upstream::remote(address) {
                all.entry(address).or_insert_with(|| Arc::new(Peer { upstream, state: Mutex::default() }));
            }
        }
        drop(all);
        self.recount();
    }

    /// The other gateways that can be reached.
    pub fn count(&self) -> u64 {
        self.reachable.load(Ordering::Relaxed)
    }

    /// Those of them that have answered before.
    pub fn count_proven(&self) -> usize {
        self.others().iter().filter(|peer| peer.state.lock().is_proven()).count()
    }

    /// `account` is the caller's own, in which a reservation has just been made.
    pub fn note_active(&self, caller: &Arc<Caller>, account: &mut Account) {
        if !std::mem::replace(&mut account.is_active, true) {
            self.active.lock().push(caller.clone());
        }
    }

    /// Returns once they have heard what this gateway has spent for the caller by now, and it has heard them.
    pub async fn consult(&self, caller: &Arc<Caller>) {
        let (sender, answered) = oneshot::channel();
        self.questions.lock().push((caller.clone(), sender));
        self.has_questions.notify_one();
        // The sender is dropped when that is done.
        let _ = answered.await;
    }

    pub fn accept(&self, authorization: Option<&HeaderValue>) -> bool {
        let offered = authorization.and_then(keys::bearer).and_then(|token| str::from_utf8(token).ok());
        offered
            .zip(self.token.read().as_deref())
            .is_some_and(|(offered, own)| token_digest(offered) == token_digest(own))
    }

    pub fn answer(&self, message: Message) -> Message {
        let mut asked = Vec::new();
        if message.purpose == Purpose::Question {
            asked.extend(message.spent.keys().filter_map(|name| self.directory.get(name)));
        }
        self.hear(message);
        self.message(&asked, Purpose::News)
    }

    fn hear(&self, message: Message) {
        let time = Timestamp::now();
        for (name, by_gateway) in message.spent {
            let Some(caller) = self.directory.get(&name) else { continue };
            let mut account = caller.account.lock();
            account.expire(caller.terms(time, 0));
            for (boot_id, spending) in by_gateway.into_iter().filter(|(boot_id, _)| *boot_id != self.boot_id) {
                account.hear(time, &boot_id, spending);
            }
        }
    }

    fn message(&self, callers: &[Arc<Caller>], purpose: Purpose) -> Message {
        let spent = |caller: &Arc<Caller>| {
            let account = caller.account.lock();
            let mut by_gateway = vec![(self.boot_id.clone(), account.own.clone())];
            if purpose == Purpose::Welcome {
                by_gateway.extend(account.heard());
            }
            (caller.sponsor.name.clone(), by_gateway)
        };
        Message { boot_id: self.boot_id.clone(), purpose, spent: callers.iter().map(spent).collect() }
    }

    /// All but this gateway itself, which it knows by its own answer.
    fn others(&self) -> Vec<Arc<Peer>> {
        let all = self.all.read();
        all.values().filter(|peer| peer.state.lock().boot_id.as_ref() != Some(&self.boot_id)).cloned().collect()
    }

    fn recount(&self) {
        let reachable = self.others().iter().filter(|peer| !peer.state.lock().is_silent).count();
        self.reachable.store(reachable as u64, Ordering::Relaxed);
    }

    async fn keep_consulting(self: Arc<Self>) {
        loop {
            self.has_questions.notified().await;
            let questions = std::mem::take(&mut *self.questions.lock());
            let mut callers: Vec<_> = questions.iter().map(|(caller, _)| caller.clone()).collect();
            callers.sort_unstable_by(|one, other| one.sponsor.name.cmp(&other.sponsor.name));
            callers.dedup_by(|one, other| one.sponsor.name == other.sponsor.name);
            let mut peers = self.others();
            peers.retain(|peer| !peer.state.lock().is_silent);
            join_all(peers.iter().map(|peer| self.send(peer, &callers, Purpose::Question))).await;
            drop(questions);
            sleep(CONSULTING_PAUSE).await;
        }
    }

    async fn keep_telling(self: Arc<Self>) {
        loop {
            sleep(TELLING_PERIOD).await;
            let news = self.take_active();
            if self.directory.has_limits() {
                join_all(self.others().iter().map(|peer| self.tell(peer, &news))).await;
            }
        }
    }

    /// A caller stays active for as long as it has requests here, so the end of its last one is told too.
    fn take_active(&self) -> Vec<Arc<Caller>> {
        let active = std::mem::take(&mut *self.active.lock());
        for caller in &active {
            let mut account = caller.account.lock();
            account.is_active = false;
            if account.own.running > 0 {
                self.note_active(caller, &mut account);
            }
        }
        active
    }

    async fn tell(&self, peer: &Peer, news: &[Arc<Caller>]) {
        let was_up_to_date = std::mem::replace(&mut peer.state.lock().is_up_to_date, true);
        if was_up_to_date {
            return self.send(peer, news, Purpose::News).await;
        }
        let mut limited = self.directory.all();
        limited.retain(|caller| caller.has_limits() && !caller.account.lock().is_empty());
        self.send(peer, &limited, Purpose::Welcome).await;
    }

    /// Sends at least one message.
    async fn send(&self, peer: &Peer, callers: &[Arc<Caller>], purpose: Purpose) {
        let mut is_answered = true;
        for callers in callers.chunks(CALLERS_PER_MESSAGE).chain(callers.is_empty().then_some(callers)) {
            let answer = timeout(ANSWER_LIMIT, self.post(peer, &self.message(callers, purpose))).await;
            let Ok(Some(answer)) = answer else {
                is_answered = false;
                break;
            };
            let mut state = peer.state.lock();
            if state.boot_id.replace(answer.boot_id.clone()).is_some_and(|before| before != answer.boot_id) {
                state.is_up_to_date = false;
            }
            drop(state);
            self.hear(answer);
        }
        let mut state = peer.state.lock();
        state.is_silent = !is_answered;
        state.is_up_to_date &= is_answered;
        drop(state);
        self.recount();
    }

    async fn post(&self, peer: &Peer, message: &Message) -> Option<Message> {
        let bearer = format!("Bearer {}", self.token.read().as_ref()?);
        let body = Bytes::from(serde_json::to_vec(message).ok()?);
        let request = Request::post(ROUTE).header(AUTHORIZATION, bearer).body(body.into()).ok()?;
        let response = peer.upstream.send(request).await.ok()?;
        let is_refused = response.status() == StatusCode::UNAUTHORIZED;
        if !std::mem::replace(&mut peer.state.lock().has_refused, is_refused) && is_refused {
            tracing::warn!("another gateway refuses this one's token, so they share no limits");
        }
        let body = Limited::new(response.into_body(), MAX_BYTES).collect().await.ok()?;
        serde_json::from_slice(&body.to_bytes()).ok()
    }
}
