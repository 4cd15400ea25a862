<!-- Two links of 0.6 and 0.4 m that turn about the vertical. The forearm lies above the upper arm, so it can fold. -->
<mujoco model="arm">
  <compiler angle="radian"/>
  <default>
    <joint axis="0 0 1" range="-6.6 6.6"/>
    <geom type="capsule" rgba="0.75 0.77 0.8 1"/>
    <default class="drive"><geom type="cylinder" rgba="0.2 0.22 0.25 1"/></default>
  </default>
  <worldbody>
    <light pos="0 0 3"/>
    <geom name="floor" type="plane" size="1.5 1.5 0.05" rgba="0.9 0.9 0.88 1"/>
    <site name="target" pos="0.59 0.64 0.4" type="cylinder" size="0.08 0.002" rgba="0.2 0.7 0.3 0.5"/>
    <body name="base">
      <geom name="column" type="cylinder" fromto="0 0 0 0 0 0.24" size="0.06" mass="8"/>
      <geom name="shoulder_drive" class="drive" fromto="0 0 0.24 0 0 0.3" size="0.049" mass="0.9"/>
      <body name="upper_arm" pos="0 0 0.32">
        <!-- Rotor inertia and friction are estimates. -->
        <joint name="shoulder" armature="0.03" damping="0.05" frictionloss="0.2"/>
        <geom name="upper_arm" fromto="0 0 0 0.6 0 0" size="0.018" mass="0.3"/>
        <geom name="elbow_drive" class="drive" fromto="0.6 0 0.018 0.6 0 0.064" size="0.028" mass="0.3"/>
        <body name="forearm" pos="0.6 0 0.08">
          <joint name="elbow" armature="0.002" damping="0.01" frictionloss="0.05"/>
          <geom name="forearm" fromto="0 0 0 0.4 0 0" size="0.014" mass="0.12"/>
          <site name="tip" pos="0.4 0 0" size="0.02" rgba="0.85 0.3 0.2 1"/>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
