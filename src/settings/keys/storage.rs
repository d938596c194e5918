use crate::settings::value::*;

choice! {
    SsdInterface { Scsi = "scsi", Nvme = "nvme" }
}

choice! {
    SsdUse { FileSystem = "fs", Block = "block" }
}

/// How many local SSDs of each interface serve each use.
#[derive(Clone, Debug, Default)]
pub struct SsdGroups(Vec<(u32, SsdInterface, SsdUse)>);

impl SsdGroups {
    pub fn count(&self, interface: SsdInterface, usage: SsdUse) -> usize {
        self.0.iter().filter(|group| (group.1, group.2) == (interface, usage)).map(|group| group.0 as usize).sum()
    }
}

impl Value for SsdGroups {
    const KIND: &'static str = "SSD groups";

    fn parse(text: &str) -> Result<Self, Invalid> {
        let group = |text: &str| match text.split(',').collect::<Vec<_>>()[..] {
            [count, interface, usage] => {
                Some((u32::parse(count).ok()?, SsdInterface::parse(interface).ok()?, SsdUse::parse(usage).ok()?))
            }
            _ => None,
        };
        // Never tolerated: a disk that was meant to stay raw would be formatted.
        let groups = text.split(';').filter(|text| !text.trim().is_empty()).map(group).collect::<Option<_>>();
        groups.map(Self).ok_or_else(|| {
            Invalid::new("is not a list of SSD groups", "write count,interface,use as in 2,scsi,fs;1,nvme,block")
        })
    }
}

keys! { "Storage":
    /// Local SSDs as `count,interface,use` groups joined by `;`. The interface is `scsi` or `nvme`, the use `fs` or `block`.
    NODE_LOCAL_SSDS_EXT: SsdGroups;
    /// Keeps images, pod volumes and pod logs on the local NVMe SSDs, as a RAID 0 array if there are several.
    NODE_LOCAL_SSDS_EPHEMERAL: bool;
    /// Gives `VOLUME_PLUGIN_DIR` a mount of its own on which programs may run.
    REMOUNT_VOLUME_PLUGIN_DIR: bool;
}
