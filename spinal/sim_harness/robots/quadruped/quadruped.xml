<!-- An 11 kg quadruped around twelve Damiao DM8006 drives. x points forward, y left, z up.
     Each knee's drive sits at the top of the thigh, so the legs are light. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.001" integrator="implicitfast"/>

  <default>
    <joint axis="0 1 0" armature="0.01" damping="0.02" frictionloss="0.1" actuatorfrcrange="-20 20"/>
    <!-- Parts touch the floor, but not each other. -->
    <geom contype="0" conaffinity="1" friction="1" solref="0.015 1" rgba="0.16 0.18 0.22 1"/>
    <default class="hip">
      <joint axis="1 0 0" range="-0.8 0.8"/>
    </default>
    <default class="thigh">
      <joint range="-1 2.6"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.019" rgba="0.9 0.91 0.93 1"/>
    </default>
    <default class="knee">
      <joint range="-2.75 -0.4"/>
      <geom type="cylinder" fromto="0 -0.021 0 0 0.021 0" size="0.023" conaffinity="0"/>
    </default>
    <default class="shank">
      <geom type="capsule" fromto="0 0 0 0 0 -0.18" size="0.011"/>
    </default>
    <default class="foot">
      <geom type="sphere" pos="0 0 -0.2" size="0.022" rgba="0.95 0.45 0.13 1"/>
    </default>
    <default class="trim">
      <geom conaffinity="0"/>
      <default class="drive">
        <geom type="cylinder" size="0.048"/>
      </default>
      <default class="cap">
        <geom type="cylinder" size="0.034" rgba="0.95 0.45 0.13 1"/>
      </default>
    </default>
  </default>

  <worldbody>
    <light pos="1 -1 3" dir="-1 1 -3" directional="true"/>
    <geom name="floor" type="plane" size="0 0 0.05" contype="1" conaffinity="0" rgba="0.75 0.78 0.82 1"/>

    <body name="trunk" pos="0 0 0.329">
      <freejoint/>
      <inertial pos="0 0 0" mass="4.6" diaginertia="0.016 0.055 0.065"/>
      <geom name="trunk" type="box" size="0.135 0.09 0.052" rgba="0.9 0.91 0.93 1"/>
      <geom name="nose" type="box" pos="0.19 0 0.002" size="0.055 0.046 0.05" rgba="0.9 0.91 0.93 1"/>
      <geom name="tail" type="box" pos="-0.19 0 0.002" size="0.055 0.046 0.05" rgba="0.9 0.91 0.93 1"/>
      <geom class="trim" type="box" pos="0 0 0.06" size="0.11 0.055 0.009" rgba="0.95 0.45 0.13 1"/>
      <geom class="trim" type="box" pos="0.248 0 0.015" size="0.006 0.04 0.02"/>
      <geom class="trim" type="sphere" pos="0.252 0.02 0.015" size="0.009" rgba="0.3 0.8 0.95 1"/>
      <geom class="trim" type="sphere" pos="0.252 -0.02 0.015" size="0.009" rgba="0.3 0.8 0.95 1"/>

      <body name="FL_hip" pos="0.19 0.055 0">
        <inertial pos="0 0.02 0" mass="0.65" diaginertia="0.00045 0.0007 0.00045"/>
        <joint name="FL_hip" class="hip"/>
        <geom class="drive" fromto="-0.09 0 0 -0.05 0 0"/>
        <geom class="drive" fromto="0 -0.005 0 0 0.035 0"/>
        <body name="FL_thigh" pos="0 0.085 0">
          <inertial pos="0 -0.02 -0.025" mass="0.8" diaginertia="0.003 0.003 0.0008"/>
          <joint name="FL_thigh" class="thigh"/>
          <geom class="drive" fromto="0 -0.048 0 0 -0.008 0"/>
          <geom class="cap" fromto="0 -0.008 0 0 0.021 0"/>
          <geom class="thigh"/>
          <body name="FL_shank" pos="0 0 -0.2">
            <inertial pos="0 0 -0.1" mass="0.15" diaginertia="0.0008 0.0008 0.00002"/>
            <joint name="FL_knee" class="knee"/>
            <geom class="knee"/>
            <geom class="shank"/>
            <geom name="FL_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="FR_hip" pos="0.19 -0.055 0">
        <inertial pos="0 -0.02 0" mass="0.65" diaginertia="0.00045 0.0007 0.00045"/>
        <joint name="FR_hip" class="hip"/>
        <geom class="drive" fromto="-0.09 0 0 -0.05 0 0"/>
        <geom class="drive" fromto="0 0.005 0 0 -0.035 0"/>
        <body name="FR_thigh" pos="0 -0.085 0">
          <inertial pos="0 0.02 -0.025" mass="0.8" diaginertia="0.003 0.003 0.0008"/>
          <joint name="FR_thigh" class="thigh"/>
          <geom class="drive" fromto="0 0.048 0 0 0.008 0"/>
          <geom class="cap" fromto="0 0.008 0 0 -0.021 0"/>
          <geom class="thigh"/>
          <body name="FR_shank" pos="0 0 -0.2">
            <inertial pos="0 0 -0.1" mass="0.15" diaginertia="0.0008 0.0008 0.00002"/>
            <joint name="FR_knee" class="knee"/>
            <geom class="knee"/>
            <geom class="shank"/>
            <geom name="FR_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="RL_hip" pos="-0.19 0.055 0">
        <inertial pos="0 0.02 0" mass="0.65" diaginertia="0.00045 0.0007 0.00045"/>
        <joint name="RL_hip" class="hip"/>
        <geom class="drive" fromto="0.09 0 0 0.05 0 0"/>
        <geom class="drive" fromto="0 -0.005 0 0 0.035 0"/>
        <body name="RL_thigh" pos="0 0.085 0">
          <inertial pos="0 -0.02 -0.025" mass="0.8" diaginertia="0.003 0.003 0.0008"/>
          <joint name="RL_thigh" class="thigh"/>
          <geom class="drive" fromto="0 -0.048 0 0 -0.008 0"/>
          <geom class="cap" fromto="0 -0.008 0 0 0.021 0"/>
          <geom class="thigh"/>
          <body name="RL_shank" pos="0 0 -0.2">
            <inertial pos="0 0 -0.1" mass="0.15" diaginertia="0.0008 0.0008 0.00002"/>
            <joint name="RL_knee" class="knee"/>
            <geom class="knee"/>
            <geom class="shank"/>
            <geom name="RL_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="RR_hip" pos="-0.19 -0.055 0">
        <inertial pos="0 -0.02 0" mass="0.65" diaginertia="0.00045 0.0007 0.00045"/>
        <joint name="RR_hip" class="hip"/>
        <geom class="drive" fromto="0.09 0 0 0.05 0 0"/>
        <geom class="drive" fromto="0 0.005 0 0 -0.035 0"/>
        <body name="RR_thigh" pos="0 -0.085 0">
          <inertial pos="0 0.02 -0.025" mass="0.8" diaginertia="0.003 0.003 0.0008"/>
          <joint name="RR_thigh" class="thigh"/>
          <geom class="drive" fromto="0 0.048 0 0 0.008 0"/>
          <geom class="cap" fromto="0 0.008 0 0 -0.021 0"/>
          <geom class="thigh"/>
          <body name="RR_shank" pos="0 0 -0.2">
            <inertial pos="0 0 -0.1" mass="0.15" diaginertia="0.0008 0.0008 0.00002"/>
            <joint name="RR_knee" class="knee"/>
            <geom class="knee"/>
            <geom class="shank"/>
            <geom name="RR_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <keyframe>
    <key name="home" qpos="0 0 0.329  1 0 0 0  0 0.7 -1.4  0 0.7 -1.4  0 0.7 -1.4  0 0.7 -1.4"/>
  </keyframe>
</mujoco>
