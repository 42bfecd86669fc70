//! A rank's end of PMIx, through the launcher's own library.

mod sys;

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::{ptr, slice};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::{Bootstrap, BootstrapError, Program, Result, missing, qualify};

/// The name that every version since 2.0 has.
const LIBRARY: &str = "libpmix.so.2";
/// Carries the parent's port to a spawned job.
pub(super) const PARENT_VARIABLE: &str = "PMIX_RMA_PARENT_PORT";

pub(super) struct Client {
    library: &'static sys::Library,
    me: sys::pmix_proc_t,
    size: usize,
}

/// A copy of a value of one of the types that are asked for here.
enum Value {
    Number(u32),
    Bytes(Vec<u8>),
    Absent,
}

impl Client {
    pub fn connect() -> Result<Self> {
        let unusable = |problem: String| {
            BootstrapError::Unusable(format!("the launcher offers PMIx, but {problem}"))
        };
        // SAFETY: the bindings describe this library, whose initialisers ask nothing of us.
        // Its plugins look for its symbols in the global scope.
        let library = unsafe {
            Library::open(Some(LIBRARY), RTLD_NOW | RTLD_GLOBAL)
                .and_then(|library| sys::Library::from_library(library))
        };
        let library = library.map_err(|error| {
            let cause = rma_fabric::loader_message(&error);
            unusable(format!(
                "its library does not load ({cause}); add the folder of the launcher's {LIBRARY} \
                 to LD_LIBRARY_PATH, or under Slurm use `srun --mpi=pmi2`"
            ))
        })?;
        // The library starts a thread, so it must stay loaded.
        let library = Box::leak(Box::new(library));
        let mut client = Self { library, me: sys::pmix_proc_t::default(), size: 0 };
        // SAFETY: the name is ours to fill, and no directives are given.
        let status = unsafe { library.PMIx_Init(&mut client.me, ptr::null_mut(), 0) };
        client.check("PMIx_Init", status).map_err(|error| unusable(error.to_string()))?;
        match client.lookup(sys::PMIX_WHOLE_JOB, sys::PMIX_JOB_SIZE)? {
            Value::Number(size) if client.me.rank < size => client.size = size as usize,
            _ => return Err(unusable("it does not tell the job's size".to_owned())),
        }
        Ok(client)
    }

    fn check(&self, function: &str, status: sys::pmix_status_t) -> Result<()> {
        if status == sys::PMIX_SUCCESS as sys::pmix_status_t {
            return Ok(());
        }
        // SAFETY: the library returns a static string for any status.
        let reason = unsafe { CStr::from_ptr(self.library.PMIx_Error_string(status)) };
        let reason = reason.to_string_lossy();
        Err(BootstrapError::Launcher(format!("{function} failed with {reason} ({status})")))
    }

    fn lookup(&self, rank: sys::pmix_rank_t, key: &CStr) -> Result<Value> {
        let owner = sys::pmix_proc_t { rank, ..self.me };
        // Otherwise the server would wait for a missing key to be put.
        let immediate = directive(sys::PMIX_IMMEDIATE);
        let mut value = ptr::null_mut();
        // SAFETY: every pointer is valid for the call.
        match unsafe { self.library.PMIx_Get(&owner, key.as_ptr(), &immediate, 1, &mut value) } {
            sys::PMIX_ERR_NOT_FOUND => return Ok(Value::Absent),
            status => self.check("PMIx_Get", status)?,
        }
        // SAFETY: after a success the value, and any bytes in it, are ours and come from malloc.
        // Its type says which member of the union is set.
        unsafe {
            let copy = match value.as_ref().map(|value| (value.type_.into(), value.data)) {
                Some((sys::PMIX_UINT32, data)) => Value::Number(data.uint32),
                Some((sys::PMIX_BYTE_OBJECT, data)) if data.bo.bytes.is_null() => {
                    Value::Bytes(Vec::new())
                }
                Some((sys::PMIX_BYTE_OBJECT, data)) => {
                    let bytes = slice::from_raw_parts(data.bo.bytes.cast(), data.bo.size).to_vec();
                    libc::free(data.bo.bytes.cast());
                    Value::Bytes(bytes)
                }
                _ => Value::Absent,
            };
            libc::free(value.cast());
            Ok(copy)
        }
    }
}

impl Bootstrap for Client {
    fn rank(&self) -> usize {
        self.me.rank as usize
    }

    fn size(&self) -> usize {
        self.size
    }

    fn put(&mut self, key: &str, bytes: &[u8]) -> Result<()> {
        let key = c_key(self.rank(), key)?;
        let mut value = typed(sys::PMIX_BYTE_OBJECT);
        let (bytes, size) = (bytes.as_ptr().cast_mut().cast(), bytes.len());
        value.data.bo = sys::pmix_byte_object_t { bytes, size };
        let scope = sys::PMIX_GLOBAL as sys::pmix_scope_t;
        // SAFETY: the library only copies the key and the bytes.
        self.check("PMIx_Put", unsafe { self.library.PMIx_Put(scope, key.as_ptr(), &mut value) })
    }

    fn fence(&mut self) -> Result<()> {
        // SAFETY: the library is initialised.
        self.check("PMIx_Commit", unsafe { self.library.PMIx_Commit() })?;
        // Each node's server gathers the values now, so that no later `get` depends on a peer.
        let collect = directive(sys::PMIX_COLLECT_DATA);
        // SAFETY: no list of processes means the whole job, and the directive outlives the call.
        self.check("PMIx_Fence", unsafe { self.library.PMIx_Fence(ptr::null(), 0, &collect, 1) })
    }

    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>> {
        let qualified = c_key(rank, key)?;
        match (rank < self.size).then(|| self.lookup(rank as u32, &qualified)).transpose()? {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            _ => Err(missing(rank, key)),
        }
    }

    fn finalize(&mut self) -> Result<()> {
        // SAFETY: no directives are given.
        self.check("PMIx_Finalize", unsafe { self.library.PMIx_Finalize(ptr::null(), 0) })
    }

    fn spawn(&mut self, programs: &[Program], port: &str) -> Result<()> {
        let mut strings = Strings::default();
        let apps = programs.iter().map(|program| strings.app(program, port));
        let apps = apps.collect::<Result<Vec<_>>>()?;
        let mut job = self.me.nspace;
        // SAFETY: `strings` keeps alive all that the apps point to, and `job` has room for a name.
        let status = unsafe {
            self.library.PMIx_Spawn(ptr::null(), 0, apps.as_ptr(), apps.len(), job.as_mut_ptr())
        };
        self.check("PMIx_Spawn", status).map_err(|error| {
            let under_slurm = std::env::var_os("SLURM_STEP_ID").is_some();
            let hint = if under_slurm { "; Slurm spawns only with `srun --mpi=pmi2`" } else { "" };
            BootstrapError::Spawn(format!("{error}{hint}"))
        })
    }

    fn spawns_here(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn parent_port(&mut self) -> Result<Option<String>> {
        Ok(std::env::var(PARENT_VARIABLE).ok())
    }
}

/// Owns the C strings, and the lists of them, that a spawn request points to.
#[derive(Default)]
struct Strings {
    strings: Vec<CString>,
    lists: Vec<Vec<*mut c_char>>,
}

impl Strings {
    fn app(&mut self, program: &Program, port: &str) -> Result<sys::pmix_app_t> {
        let Program { command, args, ranks, directory } = program;
        let too_many = |_| BootstrapError::Spawn(format!("{ranks} ranks are too many"));
        let directory = directory.as_ref().map(|path| self.string(path.as_os_str().as_bytes()));
        Ok(sys::pmix_app_t {
            cmd: self.string(command.as_bytes())?,
            argv: self.list([command].into_iter().chain(args))?,
            env: self.list([&format!("{PARENT_VARIABLE}={port}")])?,
            cwd: directory.transpose()?.unwrap_or_default(),
            maxprocs: (*ranks).try_into().map_err(too_many)?,
            ..Default::default()
        })
    }

    fn string(&mut self, bytes: &[u8]) -> Result<*mut c_char> {
        let string = CString::new(bytes).map_err(|_| {
            BootstrapError::Spawn(format!("\"{}\" holds a NUL", bytes.escape_ascii()))
        })?;
        Ok(self.strings.push_mut(string).as_ptr().cast_mut())
    }

    fn list<'a>(
        &mut self,
        words: impl IntoIterator<Item = &'a String>,
    ) -> Result<*mut *mut c_char> {
        let pointers = words.into_iter().map(|word| self.string(word.as_bytes()));
        let list = pointers.chain([Ok(ptr::null_mut())]).collect::<Result<_>>()?;
        Ok(self.lists.push_mut(list).as_mut_ptr())
    }
}

fn c_key(rank: usize, key: &str) -> Result<CString> {
    Ok(CString::new(qualify(rank, key)?).expect("keys are printable"))
}

fn typed(data_type: u32) -> sys::pmix_value_t {
    sys::pmix_value_t { type_: data_type as sys::pmix_data_type_t, ..Default::default() }
}

/// The directive `name`, switched on.
fn directive(name: &CStr) -> sys::pmix_info_t {
    let mut info = sys::pmix_info_t { value: typed(sys::PMIX_BOOL), ..Default::default() };
    info.value.data.flag = true;
    info.key.iter_mut().zip(name.to_bytes()).for_each(|(to, &byte)| *to = byte as c_char);
    info
}
