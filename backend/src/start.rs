//! Getting devices ready to compile, without starting any.

#[cfg(not(target_family = "wasm"))]
use crate::cubecl_settings;
use crate::{Config, InstallError};
#[cfg(not(target_family = "wasm"))]
use cubecl_common::device::Device;
use kerf_core::compile;

/// What is to be done as each device starts.
pub struct Start {
    #[cfg(feature = "cuda")]
    cuda: Vec<crate::toolkit::Card>,
}

impl Start {
    /// Checks the machine, and changes nothing. One with no NVIDIA GPU needs no toolkit.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn check(selects: impl Fn(&cubecl::Device) -> bool) -> Result<Self, InstallError> {
        Ok(Self {
            #[cfg(feature = "cuda")]
            cuda: {
                let mut cards = crate::toolkit::cards();
                cards.retain(|card| cubecl::Device::cuda(card.index).is_ok_and(|device| selects(&device)));
                crate::toolkit::check(&cards).map(|()| cards)?
            },
        })
    }

    /// What is sent to the thread of a device runs just before CubeCL starts the device, if it ever does.
    pub fn arrange(self, config: &Config) {
        let caches = config.kernel_cache;
        compile::settings::Settings { disk_cache: caches, progress: config.progress }.set();
        #[cfg(feature = "cuda")]
        for card in self.cuda {
            kerf_core::launch::send_to(cubecl::cuda::CudaDevice::new(card.index).to_id(), move || {
                if caches {
                    cubecl_settings::turn_cache_on();
                }
                compile::cuda::handoff::forget_other_toolkits(card.sm);
            });
        }
        // A browser has no thread for a device, and no cache of kernels.
        #[cfg(all(feature = "wgpu", not(target_family = "wasm")))]
        if caches {
            kerf_core::launch::send_to(
                cubecl::wgpu::WgpuDevice::default().to_id(),
                cubecl_settings::turn_cache_on,
            );
        }
    }
}
