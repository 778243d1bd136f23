//! Getting devices ready to compile, without starting any.

use crate::{Config, InstallError};
#[cfg(not(target_family = "wasm"))]
use crate::{cubecl_database, cubecl_settings};
#[cfg(not(target_family = "wasm"))]
use cubecl_common::device::Device;
use kerf_core::compile::settings::Settings;

/// What is to be done as each device starts.
pub struct Start {
    settings: Settings,
    #[cfg(feature = "cuda")]
    cuda: Vec<crate::toolkit::Card>,
}

impl Start {
    /// Checks the machine, and changes nothing. One with no NVIDIA GPU needs no toolkit.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn check(config: &Config, selects: impl Fn(&cubecl::Device) -> bool) -> Result<Self, InstallError> {
        // The program may change its folder before a device starts.
        let folder = config.cache_folder.as_ref().and_then(|folder| std::path::absolute(folder).ok());
        let settings = Settings { disk_cache: config.kernel_cache, folder, progress: config.progress };
        Ok(Self {
            #[cfg(feature = "cuda")]
            cuda: {
                let mut cards = crate::toolkit::cards();
                cards.retain(|card| cubecl::Device::cuda(card.index).is_ok_and(|device| selects(&device)));
                crate::toolkit::check(&cards, &settings).map(|()| cards)?
            },
            settings,
        })
    }

    /// What is sent to the thread of a device runs just before CubeCL starts the device, if it ever does.
    pub fn arrange(self) {
        self.settings.clone().set();
        #[cfg(feature = "cuda")]
        for card in self.cuda {
            let settings = self.settings.clone();
            kerf_core::launch::send_to(cubecl::cuda::CudaDevice::new(card.index).to_id(), move || {
                arrange_cache(&settings);
                kerf_core::compile::cuda::handoff::forget_other_toolkits(card.sm);
            });
        }
        // A browser has no thread for a device, and no cache of kernels.
        #[cfg(all(feature = "wgpu", not(target_family = "wasm")))]
        kerf_core::launch::send_to(cubecl::wgpu::WgpuDevice::default().to_id(), move || {
            arrange_cache(&self.settings)
        });
    }
}

#[cfg(not(target_family = "wasm"))]
fn arrange_cache(settings: &Settings) {
    if settings.disk_cache {
        cubecl_settings::turn_cache_on();
        cubecl_database::choose(settings.folder.as_deref());
    }
}
