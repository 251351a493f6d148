"""The names that `profile.metrics` takes."""

from __future__ import annotations

import difflib
import re

from slurmbench._model.columns import METRICS

_NCU_NAME = re.compile(r"[\w.]+__[\w.]+|(regex|group|breakdown|pmsampling):[^,\s]+")


def tool_of(native: str) -> str | None:
    if _NCU_NAME.fullmatch(native):
        return "ncu"
    return "nvprof" if native in NVPROF_METRICS | NVPROF_EVENTS else None


def check_name(name: str) -> None:
    """Raises ValueError, with the nearest name, unless this is a portable metric or a native one."""
    if name in METRICS or name == "duration" or tool_of(name):
        return
    near = difflib.get_close_matches(name.lower(), [*METRICS, *NVPROF_METRICS], n=1)
    hint = f"Did you mean '{near[0]}'?" if near else f"Portable names: {', '.join(METRICS)}."
    raise ValueError(f"unknown metric '{name}'. {hint}")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# As CUPTI lists them. nvprof is retired, so they will not grow.
NVPROF_METRICS = _words("""
    achieved_occupancy alu_fu_utilization atomic_replay_overhead atomic_throughput atomic_transactions
    atomic_transactions_per_request branch_efficiency cf_executed cf_fu_utilization cf_issued
    double_precision_fu_utilization dram_read_bytes dram_read_throughput dram_read_transactions
    dram_utilization dram_write_bytes dram_write_throughput dram_write_transactions ecc_throughput
    ecc_transactions eligible_warps_per_cycle executed_ipc flop_count_dp flop_count_dp_add flop_count_dp_fma
    flop_count_dp_mul flop_count_hp flop_count_hp_add flop_count_hp_fma flop_count_hp_mul flop_count_sp
    flop_count_sp_add flop_count_sp_fma flop_count_sp_mul flop_count_sp_special flop_dp_efficiency
    flop_hp_efficiency flop_sp_efficiency gld_efficiency gld_requested_throughput gld_throughput
    gld_transactions gld_transactions_per_request global_atomic_requests global_cache_replay_overhead
    global_hit_rate global_load_requests global_reduction_requests global_replay_overhead
    global_store_requests gst_efficiency gst_requested_throughput gst_throughput gst_transactions
    gst_transactions_per_request half_precision_fu_utilization inst_bit_convert inst_compute_ld_st
    inst_control inst_executed inst_executed_global_atomics inst_executed_global_loads
    inst_executed_global_reductions inst_executed_global_stores inst_executed_local_loads
    inst_executed_local_stores inst_executed_shared_atomics inst_executed_shared_loads
    inst_executed_shared_stores inst_executed_surface_atomics inst_executed_surface_loads
    inst_executed_surface_reductions inst_executed_surface_stores inst_executed_tex_ops inst_fp_16
    inst_fp_32 inst_fp_64 inst_integer inst_inter_thread_communication inst_issued inst_misc inst_per_warp
    inst_replay_overhead ipc ipc_instance issue_slot_utilization issue_slots issued_ipc
    l1_cache_global_hit_rate l1_cache_local_hit_rate l1_shared_utilization l2_atomic_throughput
    l2_atomic_transactions l2_global_atomic_store_bytes l2_global_load_bytes l2_global_reduction_bytes
    l2_l1_read_hit_rate l2_l1_read_throughput l2_l1_read_transactions l2_l1_write_throughput
    l2_l1_write_transactions l2_local_global_store_bytes l2_local_load_bytes l2_read_throughput
    l2_read_transactions l2_surface_atomic_store_bytes l2_surface_load_bytes l2_surface_reduction_bytes
    l2_surface_store_bytes l2_tex_hit_rate l2_tex_read_hit_rate l2_tex_read_throughput
    l2_tex_read_transactions l2_tex_write_hit_rate l2_tex_write_throughput l2_tex_write_transactions
    l2_texture_read_hit_rate l2_texture_read_throughput l2_utilization l2_write_throughput
    l2_write_transactions ldst_executed ldst_fu_utilization ldst_issued local_hit_rate local_load_requests
    local_load_throughput local_load_transactions local_load_transactions_per_request local_memory_overhead
    local_replay_overhead local_store_requests local_store_throughput local_store_transactions
    local_store_transactions_per_request nc_cache_global_hit_rate nc_gld_efficiency
    nc_gld_requested_throughput nc_gld_throughput nc_l2_read_throughput nc_l2_read_transactions
    nvlink_data_receive_efficiency nvlink_data_transmission_efficiency nvlink_overhead_data_received
    nvlink_overhead_data_transmitted nvlink_receive_throughput nvlink_total_data_received
    nvlink_total_data_transmitted nvlink_total_nratom_data_transmitted nvlink_total_ratom_data_transmitted
    nvlink_total_response_data_received nvlink_total_write_data_transmitted nvlink_transmit_throughput
    nvlink_user_data_received nvlink_user_data_transmitted nvlink_user_nratom_data_transmitted
    nvlink_user_ratom_data_transmitted nvlink_user_response_data_received nvlink_user_write_data_transmitted
    pcie_total_data_received pcie_total_data_transmitted shared_efficiency shared_load_throughput
    shared_load_transactions shared_load_transactions_per_request shared_replay_overhead
    shared_store_throughput shared_store_transactions shared_store_transactions_per_request
    shared_utilization single_precision_fu_utilization sm_activity sm_efficiency sm_efficiency_instance
    special_fu_utilization stall_constant_memory_dependency stall_exec_dependency stall_inst_fetch
    stall_memory_dependency stall_memory_throttle stall_not_selected stall_other stall_pipe_busy
    stall_sleeping stall_sync stall_texture surface_atomic_requests surface_load_requests
    surface_reduction_requests surface_store_requests sysmem_read_bytes sysmem_read_throughput
    sysmem_read_transactions sysmem_read_utilization sysmem_utilization sysmem_write_bytes
    sysmem_write_throughput sysmem_write_transactions sysmem_write_utilization tensor_int_fu_utilization
    tensor_precision_fu_utilization tex_cache_hit_rate tex_cache_throughput tex_cache_transactions
    tex_fu_utilization tex_utilization texture_load_requests unique_warps_launched warp_execution_efficiency
    warp_nonpred_execution_efficiency
""")
NVPROF_EVENTS = _words("""
    __l1_global_load_transactions __l1_global_store_transactions active_ctas active_cycles
    active_cycles_in_trap active_cycles_pm active_cycles_sys active_warps active_warps_pm atom_cas_count
    atom_count branch divergent_branch elapsed_cycles_pm elapsed_cycles_sm elapsed_cycles_sys
    fb1_subp0_read_sectors fb1_subp0_write_sectors fb1_subp1_read_sectors fb1_subp1_write_sectors
    fb_subp0_read_sectors fb_subp0_write_sectors fb_subp1_read_sectors fb_subp1_write_sectors generic_load
    generic_store gld_inst_128bit gld_inst_16bit gld_inst_32bit gld_inst_64bit gld_inst_8bit gld_request
    global_atom_cas global_ld_mem_divergence_replays global_load global_st_mem_divergence_replays
    global_store global_store_transaction gred_count gst_inst_128bit gst_inst_16bit gst_inst_32bit
    gst_inst_64bit gst_inst_8bit gst_request inst_executed_fma_pipe_s0 inst_executed_fma_pipe_s1
    inst_executed_fma_pipe_s2 inst_executed_fma_pipe_s3 inst_executed_fp16_pipe_s0
    inst_executed_fp16_pipe_s1 inst_executed_fp16_pipe_s2 inst_executed_fp16_pipe_s3
    inst_executed_fp64_pipe_s0 inst_executed_fp64_pipe_s1 inst_executed_fp64_pipe_s2
    inst_executed_fp64_pipe_s3 inst_executed_in_trap inst_executed_shared_atom_cas inst_issued0 inst_issued1
    inst_issued2 l1_global_load_hit l1_global_load_miss l1_local_load_hit l1_local_load_miss
    l1_local_store_hit l1_local_store_miss l1_shared_load_transactions l1_shared_store_transactions
    l2_subp0_read_l1_hit_sectors l2_subp0_read_l1_sector_queries l2_subp0_read_sector_misses
    l2_subp0_read_sysmem_sector_queries l2_subp0_read_tex_hit_sectors l2_subp0_read_tex_sector_queries
    l2_subp0_total_read_sector_queries l2_subp0_total_write_sector_queries l2_subp0_write_l1_sector_queries
    l2_subp0_write_sector_misses l2_subp0_write_sysmem_sector_queries l2_subp0_write_tex_hit_sectors
    l2_subp0_write_tex_sector_queries l2_subp1_read_l1_hit_sectors l2_subp1_read_l1_sector_queries
    l2_subp1_read_sector_misses l2_subp1_read_sysmem_sector_queries l2_subp1_read_tex_hit_sectors
    l2_subp1_read_tex_sector_queries l2_subp1_total_read_sector_queries l2_subp1_total_write_sector_queries
    l2_subp1_write_l1_sector_queries l2_subp1_write_sector_misses l2_subp1_write_sysmem_sector_queries
    l2_subp1_write_tex_hit_sectors l2_subp1_write_tex_sector_queries l2_subp2_read_l1_hit_sectors
    l2_subp2_read_l1_sector_queries l2_subp2_read_sector_misses l2_subp2_read_sysmem_sector_queries
    l2_subp2_read_tex_hit_sectors l2_subp2_read_tex_sector_queries l2_subp2_total_read_sector_queries
    l2_subp2_total_write_sector_queries l2_subp2_write_l1_sector_queries l2_subp2_write_sector_misses
    l2_subp2_write_sysmem_sector_queries l2_subp2_write_tex_hit_sectors l2_subp2_write_tex_sector_queries
    l2_subp3_read_l1_hit_sectors l2_subp3_read_l1_sector_queries l2_subp3_read_sector_misses
    l2_subp3_read_sysmem_sector_queries l2_subp3_read_tex_hit_sectors l2_subp3_read_tex_sector_queries
    l2_subp3_total_read_sector_queries l2_subp3_total_write_sector_queries l2_subp3_write_l1_sector_queries
    l2_subp3_write_sector_misses l2_subp3_write_sysmem_sector_queries l2_subp3_write_tex_hit_sectors
    l2_subp3_write_tex_sector_queries local_load local_store not_predicated_off_thread_inst_executed
    pcie_rx_active_pulse pcie_tx_active_pulse prof_trigger_00 prof_trigger_01 prof_trigger_02
    prof_trigger_03 prof_trigger_04 prof_trigger_05 prof_trigger_06 prof_trigger_07 rocache_gld_inst_128bit
    rocache_gld_inst_16bit rocache_gld_inst_32bit rocache_gld_inst_64bit rocache_gld_inst_8bit
    rocache_subp0_gld_thread_count_128b rocache_subp0_gld_thread_count_32b
    rocache_subp0_gld_thread_count_64b rocache_subp0_gld_warp_count_128b rocache_subp0_gld_warp_count_32b
    rocache_subp0_gld_warp_count_64b rocache_subp1_gld_thread_count_128b rocache_subp1_gld_thread_count_32b
    rocache_subp1_gld_thread_count_64b rocache_subp1_gld_warp_count_128b rocache_subp1_gld_warp_count_32b
    rocache_subp1_gld_warp_count_64b rocache_subp2_gld_thread_count_128b rocache_subp2_gld_thread_count_32b
    rocache_subp2_gld_thread_count_64b rocache_subp2_gld_warp_count_128b rocache_subp2_gld_warp_count_32b
    rocache_subp2_gld_warp_count_64b rocache_subp3_gld_thread_count_128b rocache_subp3_gld_thread_count_32b
    rocache_subp3_gld_thread_count_64b rocache_subp3_gld_warp_count_128b rocache_subp3_gld_warp_count_32b
    rocache_subp3_gld_warp_count_64b shared_atom shared_atom_cas shared_ld_bank_conflict
    shared_ld_transactions shared_load shared_load_replay shared_st_bank_conflict shared_st_transactions
    shared_store shared_store_replay sm_cta_launched tensor_pipe_active_cycles_s0
    tensor_pipe_active_cycles_s1 tensor_pipe_active_cycles_s2 tensor_pipe_active_cycles_s3
    tex0_cache_sector_misses tex0_cache_sector_queries tex1_cache_sector_misses tex1_cache_sector_queries
    tex2_cache_sector_misses tex2_cache_sector_queries tex3_cache_sector_misses tex3_cache_sector_queries
    thread_inst_executed threads_launched uncached_global_load_transaction warps_launched
""")
