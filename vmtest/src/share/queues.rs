//! Hands the requests in a guest's queues to the file server.
//!
//! The library has a backend that does this, but its server refuses `O_TMPFILE`, and here a request can be changed first.

use std::io;

use vhost::vhost_user::Backend;
use vhost::vhost_user::message::{VhostUserProtocolFeatures, VhostUserVirtioFeatures};
use vhost_user_backend::bitmap::BitmapMmapRegion;
use vhost_user_backend::{VhostUserBackend, VringMutex, VringT};
use virtio_queue::{DescriptorChain, QueueT};
use virtiofsd::descriptor_utils::{Reader, Writer};
use virtiofsd::filesystem::FileSystem;
use virtiofsd::fuse::Opcode;
use virtiofsd::server::Server;
use vm_memory::{Address, Bytes, GuestAddressSpace, GuestMemoryAtomic, GuestMemoryMmap};
use vmm_sys_util::epoll::EventSet;

type Mapped = GuestMemoryMmap<BitmapMmapRegion>;
type Memory = GuestMemoryAtomic<Mapped>;
type Vring = VringMutex<Memory>;

// Feature bits of virtio.
const INDIRECT_DESCRIPTORS: u64 = 1 << 28;
const EVENT_INDEX: u64 = 1 << 29;
const VERSION_1: u64 = 1 << 32;

pub struct Queues<F: FileSystem + Sync> {
    server: Server<F>,
    /// The daemon has a clone, through which it keeps this up to date.
    memory: Memory,
}

impl<F: FileSystem + Sync> Queues<F> {
    pub fn new(files: F, memory: Memory) -> Self {
        Self { server: Server::new(files), memory }
    }

    /// Returns the length of the answer.
    fn answer(&self, memory: &Mapped, request: DescriptorChain<&Mapped>) -> io::Result<usize> {
        // A request for an unnamed file, and its answer, are laid out as those for a named one.
        let opcode = request.clone().next().and_then(|header| header.addr().checked_add(4));
        if let Some(opcode) = opcode.filter(|at| memory.read_obj(*at).ok() == Some(Opcode::TmpFile as u32)) {
            memory.write_obj(Opcode::Create as u32, opcode).map_err(io::Error::other)?;
        }
        let reader = Reader::new(memory, request.clone()).map_err(io::Error::other)?;
        let writer = Writer::new(memory, request).map_err(io::Error::other)?;
        self.server.handle_message(reader, writer, None::<&mut Backend>).map_err(io::Error::other)
    }

    fn drain(&self, vring: &Vring) -> io::Result<()> {
        let memory = self.memory.memory();
        let mut vring = vring.get_mut();
        loop {
            vring.disable_notification().map_err(io::Error::other)?;
            while let Some(request) = vring.get_queue_mut().pop_descriptor_chain(&*memory) {
                let (head, len) = (request.head_index(), self.answer(&memory, request)?);
                vring.add_used(head, len as u32).map_err(io::Error::other)?;
                if vring.needs_notification().map_err(io::Error::other)? {
                    vring.signal_used_queue()?;
                }
            }
            // That says whether more has come meanwhile.
            if !vring.enable_notification().map_err(io::Error::other)? {
                return Ok(());
            }
        }
    }
}

impl<F: FileSystem + Send + Sync> VhostUserBackend for Queues<F> {
    type Bitmap = BitmapMmapRegion;
    type Vring = Vring;

    /// One is for urgent requests.
    fn num_queues(&self) -> usize {
        2
    }

    fn max_queue_size(&self) -> usize {
        1 << 15
    }

    fn features(&self) -> u64 {
        VERSION_1 | INDIRECT_DESCRIPTORS | EVENT_INDEX | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits()
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        VhostUserProtocolFeatures::MQ
            | VhostUserProtocolFeatures::REPLY_ACK
            | VhostUserProtocolFeatures::CONFIGURE_MEM_SLOTS
    }

    /// The queues are told themselves.
    fn set_event_idx(&self, _enabled: bool) {}

    fn update_memory(&self, _memory: Memory) -> io::Result<()> {
        Ok(())
    }

    fn handle_event(
        &self,
        queue: u16,
        _events: EventSet,
        vrings: &[Vring],
        _thread: usize,
    ) -> io::Result<()> {
        if let Err(error) = self.drain(&vrings[usize::from(queue)]) {
            // The guest would wait for ever, and the end of this process is noticed.
            eprintln!("{error}");
            std::process::exit(1);
        }
        Ok(())
    }
}
